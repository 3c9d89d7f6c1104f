"""The control machine: one stream for what concerns the whole store."""

from typing import NamedTuple

from hermes_es.domain.machine import NEW, Changes, Event, Machine, Record, to

CONTROL_ID = "control"


class Control(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    version: int = 0
    status: str = NEW
    paused_at: int | None = None


class SchedulerPaused(Event):
    """No slot of any job is claimed, on any path, until `scheduler.resumed`."""

    topic = "scheduler.paused"
    private = ("note",)
    note: str = ""

    def changes(self, control: Control, record: Record) -> Changes:
        return {"paused_at": record.at}


class SchedulerResumed(Event):
    topic = "scheduler.resumed"

    def changes(self, control: Control, record: Record) -> Changes:
        return {"paused_at": None}


class TextErased(Event):
    """The private fields of these events were deleted on request. Text that is gone without this is damage."""

    topic = "store.erased"
    positions: tuple[int, ...]
    subject: str | None = None
    """The stream of the job or session that was forgotten."""
    before: int | None = None


class StoreRestored(Event):
    """The log was put back to this position from a backup. What happened after that backup was made is not in it."""

    topic = "store.restored"
    position: int
    hash: str


_NOTES: tuple[type[Event], ...] = (TextErased, StoreRestored)
CONTROL = Machine(
    "scheduler",
    Control,
    {
        NEW: to(active=_NOTES, paused=[SchedulerPaused]),
        "active": to(active=_NOTES, paused=[SchedulerPaused]),
        "paused": to(paused=_NOTES, active=[SchedulerResumed]),
    },
)
