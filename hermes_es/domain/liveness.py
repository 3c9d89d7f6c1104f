"""What can be known about a process, and how long a live one may stay silent."""

from collections.abc import Sequence
from typing import Literal

from hermes_es.domain.machine import Event, Value
from hermes_es.domain.times import micros


class Process(Value):
    """Names a process in a way that a reused pid cannot imitate."""

    pid: int
    boot: str
    namespace: str = ""
    start: int | None = None
    """Clock ticks from boot to its start, where the system tells."""

    def is_beside(self, other: "Process") -> bool:
        """Whether each can see and signal the other."""
        return (self.boot, self.namespace) == (other.boot, other.namespace)


class Evidence(Value):
    """What a look at a node showed. `cannot_tell` counts as alive."""

    owner: Literal["alive", "cannot_tell", "dead", "unreachable"]
    proof: str = ""
    last_seen_at: int | None = None
    ticked_at: int | None = None

    @property
    def gone(self) -> bool:
        return self.owner in ("dead", "unreachable")


class Patience(Value):
    """The limits on silence for one run or turn, in seconds. None does not apply to it; 0 is unlimited."""

    floor: float
    inactivity: float | None = None
    script: float | None = None

    @property
    def bound(self) -> int | None:
        """The silence after which a live owner loses its claim, or None for never."""
        if 0 in (self.inactivity, self.script):
            return None
        return micros(max(3 * (self.inactivity or 0), self.script or 0, self.floor))


def outlived(events: Sequence[Event], still_running: bool) -> list[Event]:
    """The same end, for work whose process was told to stop and has not. It holds successors back until reaped."""
    return [
        event.model_copy(update={"still_running": True}) if still_running and hasattr(event, "still_running") else event
        for event in events
    ]
