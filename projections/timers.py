"""The timers of `chronos serve`."""

from collections.abc import Sequence

from hermes_es.domain.timer import TIMER, Timer
from projections.view import Source, states

_ARMED = "due_at IS NOT NULL"
TIMERS = states("timers", TIMER, indexes={"due": f"(agent, due_at, opened) WHERE {_ARMED}"}, lasting=True)


def armed(db: Source, agent: str, limit: int | None = None) -> Sequence[Timer]:
    """The soonest first."""
    return db.select(TIMERS, f"{_ARMED} AND agent = ?", (agent,), "due_at, opened", limit)


def armed_count(db: Source, agent: str) -> int:
    return db.count(TIMERS, f"{_ARMED} AND agent = ?", (agent,))
