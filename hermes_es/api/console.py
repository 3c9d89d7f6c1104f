"""The questions that only the console asks. Each answer fills one screen, however large the store is."""

from collections.abc import Sequence
from datetime import datetime
from typing import Generic, TypeVar

from hermes_es.api.calls import Calls, Mode, query
from hermes_es.api.deliveries import DeliveryReport, delivery_report
from hermes_es.api.jobs import JobReport, job_report
from hermes_es.api.report import Report, when
from hermes_es.api.runs import RunReport, run_reports
from hermes_es.api.sessions import SessionReport, session_report
from hermes_es.domain.times import DAY, utc
from hermes_es.history import timeline
from hermes_es.history.timeline import Timeline
from hermes_es.store import log
from hermes_es.store.reader import Point, Reader
from projections import ledger, outbox, recovery
from projections.ledger import RUNS
from projections.outbox import DELIVERIES
from projections.recovery import NODES
from projections.view import R, View

SIMULATED_FILE = "SIMULATED"
"""A home that has this file is labelled as a simulation on every page."""
T = TypeVar("T")
_ROWS = 25
_LANES = 15
_STRIP = 20
_SHOWN = 5
_CRASHES = 100


class Instant(Report):
    position: int
    time: datetime
    head: int
    now: datetime
    first_at: datetime | None
    crashes: list[datetime]
    """When the service was last seen before each of its latest crashes."""
    tz: str
    simulated: bool


class Some(Report, Generic[T]):
    total: int
    rows: list[T]
    """The newest few."""


class Trouble(Report):
    """Runs that ended badly, and deliveries that did, count for a day."""

    unknown: Some[RunReport]
    failed: Some[RunReport]
    suspended: Some[SessionReport]
    undelivered: Some[DeliveryReport]


class Page(Report, Generic[T]):
    rows: list[T]
    more: bool


class RecentRun(Report):
    id: str
    status: str
    claimed_at: datetime


class JobRow(Report):
    job: JobReport
    runs: list[RecentRun]
    """Newest first."""


class Console(Calls[Mode]):
    @query
    def instant(self, db: Reader, *, at: Point = None) -> Instant:
        then = db.at(at)
        lost = db.select(NODES, "role = 'serve' AND status = 'lost'", order="opened DESC", limit=_CRASHES)
        return Instant(
            position=then.position,
            time=utc(then.now),
            head=db.position,
            now=utc(db.now),
            first_at=when(db.record(1, log.NO_TEXT).at if db.position else None),
            crashes=[utc(node.last_seen_at or node.started_at) for node in lost],
            tz=db.settings.tz,
            simulated=(self._wiring.home / SIMULATED_FILE).exists(),
        )

    @query
    def trouble(self, db: Reader, *, at: Point = None) -> Trouble:
        db = db.at(at)
        before = db.at(utc(max(db.now - DAY, 0)))
        since, open_runs = before.position, [run.id for run in ledger.busy(before) if run.ended is None]

        def runs(status: str) -> Some[RunReport]:
            older = [run for id in reversed(open_runs) if (run := db.need(RUNS, id)).status == status]
            total, rows = _newest(db, RUNS, f"opened > {since} AND status = '{status}'", older)
            return Some[RunReport](total=total, rows=run_reports(db, rows))

        older = [db.need(DELIVERIES, row.id) for row in reversed(outbox.unsent(before))]
        stuck = "(status IN ('failed', 'expired', 'held') OR (finished_at IS NULL AND failures > 0))"
        unsent, deliveries = _newest(
            db, DELIVERIES, f"opened > {since} AND {stuck}", [row for row in older if row.status != "delivered"]
        )
        suspended = recovery.suspended(db)
        return Trouble(
            unknown=runs("unknown"),
            failed=runs("failed"),
            suspended=Some[SessionReport](total=len(suspended), rows=list(map(session_report, suspended[:_SHOWN]))),
            undelivered=Some[DeliveryReport](total=unsent, rows=[delivery_report(db, row) for row in deliveries]),
        )

    @query
    def jobs(self, db: Reader, text: str = "", page: int = 0, *, at: Point = None) -> Page[JobRow]:
        db = db.at(at)
        jobs = timeline.find_jobs(db, text, page * _ROWS, _ROWS + 1, db.position)
        rows = [JobRow(job=job_report(db, job), runs=_strip(db, job.id)) for job in jobs[:_ROWS]]
        return Page[JobRow](rows=rows, more=len(jobs) > _ROWS)

    @query
    def sessions(self, db: Reader, text: str = "", page: int = 0, *, at: Point = None) -> Page[SessionReport]:
        found = timeline.find_sessions(db.at(at), text, page * _ROWS, _ROWS + 1)
        return Page[SessionReport](rows=list(map(session_report, found[:_ROWS])), more=len(found) > _ROWS)

    @query
    def timeline(
        self, db: Reader, start: str, end: str, text: str = "", page: int = 0, *, at: Point = None
    ) -> Timeline:
        return timeline.timeline(db.at(at), db.time(start), db.time(end), text, page, _LANES)


def _newest(db: Reader, view: View[R], where: str, older: Sequence[R]) -> tuple[int, list[R]]:
    total = db.count(view, where)
    rows = db.select(view, where, order="opened DESC", limit=_SHOWN) if total else []
    return total + len(older), [*rows, *older][:_SHOWN]


def _strip(db: Reader, job: str) -> list[RecentRun]:
    runs = ledger.runs(db, job, limit=_STRIP)
    return [RecentRun(id=run.id, status=run.status, claimed_at=utc(run.claimed_at)) for run in runs]
