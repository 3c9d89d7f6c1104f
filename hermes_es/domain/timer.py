"""The timer machine: what `chronos serve` holds for one job of one agent.

A timer calls back until the call is accepted. A new time replaces the old one, even in the middle of a call, so the
outcome of a call counts only if the timer has not changed since the call began.
"""

from typing import NamedTuple

from hermes_es.domain.machine import NEW, Changes, Event, Machine, Record, to
from hermes_es.domain.times import micros


class Timer(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    version: int = 0
    status: str = NEW
    agent: str = ""
    job_id: str = ""
    fire_at: str = ""
    """As the agent wrote it, because agents compare the text."""
    callback_url: str = ""
    schedule_id: str = ""
    due_at: int | None = None
    """When to call next. None unless it is armed."""
    failures: int = 0


class TimerArmed(Event):
    topic = "timer.armed"
    private = ("job_id", "callback_url")
    folds_text = True
    agent: str
    job_id: str = ""
    fire_at: str
    callback_url: str = ""
    schedule_id: str
    due_at: int

    def changes(self, timer: Timer, record: Record) -> Changes:
        return {**self.__dict__, "failures": 0}


class TimerDeferred(Event):
    """The callback was not accepted."""

    topic = "timer.deferred"
    error: str
    due_at: int

    def changes(self, timer: Timer, record: Record) -> Changes:
        return {"due_at": self.due_at, "failures": timer.failures + 1}


class Disarmed(Event):
    def changes(self, timer: Timer, record: Record) -> Changes:
        return {"due_at": None}


class TimerFired(Disarmed):
    """The callback was accepted."""

    topic = "timer.fired"


class TimerCancelled(Disarmed):
    topic = "timer.cancelled"
    reason: str = "requested"


_ARMABLE = to(armed=[TimerArmed])
TIMER = Machine(
    "timer",
    Timer,
    {
        NEW: _ARMABLE,
        "armed": to(armed=[TimerArmed, TimerDeferred], fired=[TimerFired], cancelled=[TimerCancelled]),
        "fired": _ARMABLE,
        "cancelled": _ARMABLE,
    },
)


def arm(timer: Timer, armed: TimerArmed, now: int) -> list[Event]:
    """A repeat changes nothing while the time is still to come. Later it asks for one more call, so it counts."""
    same = (timer.status, timer.fire_at, timer.callback_url) == ("armed", armed.fire_at, armed.callback_url)
    return [] if same and armed.due_at > now else [armed]


def cancel(timer: Timer) -> list[Event]:
    return [TimerCancelled()] if timer.status == "armed" else []


def withdraw(timer: Timer, seen: Timer) -> list[Event]:
    """Its address has been taken out of the settings since it was armed."""
    return [TimerCancelled(reason="unregistered")] if timer.version == seen.version else []


def settle(timer: Timer, called: Timer, error: str | None, now: int, max_backoff_seconds: float) -> list[Event]:
    """Record how a call went. The wait after a failure starts at a second and doubles."""
    if timer.version != called.version:
        return []
    if error is None:
        return [TimerFired()]
    return [TimerDeferred(error=error, due_at=now + micros(min(2 ** min(timer.failures, 30), max_backoff_seconds)))]
