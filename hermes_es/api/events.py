"""`es.events`: the log itself."""

import builtins
from datetime import datetime
from itertools import chain, islice
from typing import Any

from hermes_es.api.calls import Calls, Mode, procedure, query
from hermes_es.api.report import Report, when
from hermes_es.domain.machine import Record
from hermes_es.store import log
from hermes_es.store.reader import Point, Reader
from hermes_es.store.rebuild import Progress


class EventReport(Report):
    position: int
    stream: str
    version: int
    type: str
    at: datetime
    actor: str
    command: int
    cause: int | None
    data: dict[str, Any]


def event_report(record: Record) -> EventReport:
    *envelope, event = record
    fields = {**dict(zip(Record._fields, envelope, strict=False)), "at": when(record.at)}
    return EventReport.model_validate({**fields, "type": event.topic, "data": event.model_dump(mode="json")})


class Events(Calls[Mode]):
    @query
    def head(self, db: Reader, *, at: Point = None) -> int:
        """The last position."""
        return db.at(at).position

    @procedure
    def rebuild(self, progress: Progress | None = None) -> int:
        """Rebuild every view from the log. Other processes go on working meanwhile."""
        return self._wiring.store.rebuild(progress)

    @query
    def list(
        self, db: Reader, *, after: int = 0, limit: int | None = None, at: Point = None
    ) -> builtins.list[EventReport]:
        """Oldest first."""
        pages = log.pages(self._wiring.store.database, after, db.at(at).position, log.WITH_TEXT)
        return [event_report(record) for record in islice(chain.from_iterable(pages), limit)]
