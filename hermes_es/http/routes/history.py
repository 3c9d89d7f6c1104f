"""Questions about the past."""

from typing import Annotated

from fastapi import Path

from hermes_es.history.diff import Diff, Step
from hermes_es.history.why import Explanation
from hermes_es.http.params import LAST_POSITION, At, Es, Limit, area

router = area("history")


@router.get("/why/{id:path}")
async def why(es: Es, id: str, slot: str | None = None, at: At = None) -> Explanation:
    """Explain a job, session, run, message, turn, delivery or node; or with `slot`, what a job did at that time."""
    return await es.history.why(id, slot=slot, at=at)


@router.get("/diff")
async def diff(es: Es, a: str, b: str | None = None, limit: Limit = 100) -> Diff:
    """The rows of all views that differ between two positions or times. Without `b`, that is the present."""
    return await es.history.diff(a, b, limit=limit)


@router.get("/steps/{position}")
async def get_step(es: Es, position: Annotated[int, Path(ge=1, le=LAST_POSITION)]) -> Step:
    """One event, and what it alone changed in the views."""
    return await es.history.step(position)
