"""Senders, and choosing those that the settings name."""

from hermes_es.ports import Sender
from hermes_es.settings import Settings


def configured_senders(settings: Settings) -> dict[str, Sender]:
    """A sender for each platform in `settings.platforms`."""
    return {}
