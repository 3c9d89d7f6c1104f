"""`es.history`: questions about the past. Each module is loaded on first use, so that other commands start quickly."""

from datetime import datetime
from typing import TYPE_CHECKING

from hermes_es.api.calls import Calls, Mode, query
from hermes_es.store.reader import Point, Reader

if TYPE_CHECKING:
    from hermes_es.history.diff import Diff, Step
    from hermes_es.history.why import Explanation


class History(Calls[Mode]):
    @query
    def why(self, db: Reader, id: str, *, slot: str | datetime | None = None, at: Point = None) -> "Explanation":
        """Explain a job, session, run, message, turn, delivery or node; or with `slot`, what a job did at that time."""
        from hermes_es.history.why import why

        return why(db.at(at), id, slot)

    @query
    def diff(self, db: Reader, a: Point, b: Point = None, *, limit: int | None = None) -> "Diff":
        """The rows of all views that differ between two points. Without `b`, that is the present."""
        from hermes_es.history.diff import diff

        return diff(db, a, b, limit)

    @query
    def step(self, db: Reader, position: int) -> "Step":
        """One event, and what it alone changed in the views."""
        from hermes_es.history.diff import step

        return step(db, position)
