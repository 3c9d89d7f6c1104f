"""The idempotency keys that have been used."""

from hermes_es.domain.request import REQUEST, RequestAnswered
from projections.view import states

REQUESTS = states("requests", REQUEST, opens=(RequestAnswered,))
