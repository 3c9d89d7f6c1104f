"""An event as callers see it, and the names by which people know streams."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from hermes_es.domain.machine import Record, Value
from hermes_es.domain.times import utc
from hermes_es.history.lines import summary
from hermes_es.store.reader import Reader
from projections import VIEWS
from projections.batching import batches, marks
from projections.ledger import RUNS
from projections.schedule import CONTROLS, JOBS
from projections.sessions import SESSIONS
from projections.view import View

MACHINE_VIEW = {kind: view for view in VIEWS if view.machine for kind in view.events}
"""For each kind of event, the view that has the state of its stream."""


class EventReport(Value):
    position: int
    stream: str
    version: int
    type: str
    at: datetime
    actor: str
    command: int
    cause: int | None
    subject: str
    """What the stream is, such as `run 1f0c9a2e of digest`."""
    summary: str
    """What happened to it, on one line."""
    data: dict[str, Any]


def _report(record: Record, tz: str, subject: str) -> EventReport:
    event = record.event
    return EventReport(
        position=record.position,
        stream=record.stream,
        version=record.version,
        type=event.topic,
        at=utc(record.at),
        actor=record.actor,
        command=record.command,
        cause=record.cause,
        subject=subject,
        summary=summary(event, tz),
        data=event.model_dump(mode="json"),
    )


def event_reports(db: Reader, records: Sequence[Record], jobs: dict[str, str] | None = None) -> list[EventReport]:
    """`jobs` keeps the jobs' names from one page to the next."""
    names = Names(db, jobs)
    names.expect(records)
    return [_report(record, db.settings.tz, names.of_record(record)) for record in records]


class Names:
    def __init__(self, db: Reader, jobs: dict[str, str] | None = None) -> None:
        self._db = db
        self._known: defaultdict[View[Any], dict[str, str]] = defaultdict(dict, {JOBS: {} if jobs is None else jobs})

    def expect(self, records: Sequence[Record]) -> None:
        """Look up the runs and sessions of a page at once. A run's job and a session's key are as in the present."""
        for view, column in ((RUNS, "job"), (SESSIONS, "key")):
            streams = {record.stream for record in records if MACHINE_VIEW[type(record.event)] is view}
            select = f"SELECT id, {column} FROM {view.name} WHERE id IN"
            for ids in batches(list(streams)):
                for id, value in self._db.sql.run(f"{select} ({marks(ids)})", ids):
                    self._known[view][id] = self._run(id, value) if view is RUNS else f"session {value}"

    def of_record(self, record: Record) -> str:
        view = MACHINE_VIEW[type(record.event)]
        return record.event.topic.partition(".")[0] if view is CONTROLS else self.of(view, record.stream)

    def of(self, view: View[Any], id: str) -> str:
        known = self._known[view]
        if id not in known:
            known[id] = self._look_up(view, id)
        return known[id]

    def _look_up(self, view: View[Any], id: str) -> str:
        if view is JOBS and (job := self._db.get(JOBS, id)):
            return f"job {job.name}"
        if view is SESSIONS and (session := self._db.get(SESSIONS, id)):
            return f"session {session.key}"
        if view is RUNS and (run := self._db.get(RUNS, id)):
            return self._run(id, run.job)
        noun = view.machine.name if view.machine else view.name.removesuffix("s").replace("_", " ")
        return f"{noun} {id if len(id) <= 12 else id[:8]}"

    def _run(self, id: str, job: str) -> str:
        return f"run {id[:8]} of {self.of(JOBS, job).removeprefix('job ')}"
