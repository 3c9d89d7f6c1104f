"""The views. They are disposable: each is a fold of the log, kept current in the transaction that appends to it."""

from typing import Any

from projections.ledger import RUNS
from projections.outbox import DELIVERIES
from projections.queue import MESSAGES, TURNS
from projections.recovery import NODES
from projections.requests import REQUESTS
from projections.schedule import CONTROLS, JOBS, SKIPS
from projections.sessions import SESSION_IDS, SESSIONS
from projections.timers import TIMERS
from projections.view import View

VERSION = 1
"""Raise this when a fold changes. Stores then rebuild their views, and older programs stop writing to them."""

VIEWS: tuple[View[Any], ...] = (
    JOBS,
    RUNS,
    SKIPS,
    SESSIONS,
    SESSION_IDS,
    MESSAGES,
    TURNS,
    DELIVERIES,
    NODES,
    CONTROLS,
    REQUESTS,
    TIMERS,
)
EVENTS = {kind.topic: kind for view in VIEWS for kind in view.events}
VIEWS_OF = {kind: [view for view in VIEWS if kind in view.events] for kind in EVENTS.values()}
