"""The request machine: a write that carried an idempotency key is answered once, and that answer stands.

Nothing here is anybody's text. The answer is rendered again from the views as they were at this event.
"""

from typing import Any, NamedTuple

from pydantic import Field

from hermes_es.domain.machine import NEW, Changes, Event, Machine, Record, to


class KeyedRequest(NamedTuple):
    id: str
    """Derived from the caller and the key."""
    opened: int = 0
    changed: int = 0
    version: int = 0
    status: str = NEW
    fingerprint: str = ""


class RequestAnswered(Event):
    topic = "request.answered"
    fingerprint: str
    """A digest of the request under its key. The key is not stored, so the digest says nothing of the text."""
    facts: dict[str, Any] = Field(default_factory=dict)
    """The opaque ids of what the answer showed."""

    def changes(self, request: KeyedRequest, record: Record) -> Changes:
        return {"fingerprint": self.fingerprint}


REQUEST = Machine("request", KeyedRequest, {NEW: to(answered=[RequestAnswered]), "answered": {}})
