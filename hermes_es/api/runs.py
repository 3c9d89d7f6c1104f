"""`es.runs`."""

import builtins
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from hermes_es.api.calls import Calls, Mode, command, procedure, query, waiting
from hermes_es.api.recovery import serving, sweep_if_due
from hermes_es.api.report import Report, when
from hermes_es.commands import firing, runs
from hermes_es.domain import run as rules
from hermes_es.domain.capture import outcome_within
from hermes_es.domain.errors import Invalid, validated
from hermes_es.domain.job import Job
from hermes_es.domain.run import OPEN, RUN, Output, Run, RunFailed
from hermes_es.domain.times import SECOND, utc
from hermes_es.store.bulk import uncollected
from hermes_es.store.reader import Point, Reader
from hermes_es.store.transaction import Transaction
from projections import ledger, outbox, schedule
from projections.ledger import RUNS
from projections.schedule import JOBS

_UNKNOWN: dict[str | None, str] = {
    "owner_dead": "its owner died before recording an end",
    "owner_wedged": "its owner was silent past the bound",
    "owner_unreachable": "its owner's lease lapsed",
    "restored": "it was open in the backup that was restored",
    "imported": "Hermes recorded no end",
}
_WORST_FIRST = ("failed", "expired", "held", "pending", "sending", "delivered")


class RunReport(Report):
    id: str
    job_id: str
    job_name: str
    status: str
    reason: str | None
    source: str
    attempt: int
    scheduled_for: datetime | None
    claimed_at: datetime
    started_at: datetime | None
    progress_at: datetime | None
    finished_at: datetime | None
    duration_seconds: float | None
    silent_seconds: float | None
    """While it is open: the time since its last stamp, or its claim."""
    error: str | None
    exit_code: int | None
    late_result: bool
    delivery: str | None
    """The state of its result or alert in the outbox; the worst, if there are several."""
    input_tokens: int | None
    output_tokens: int | None
    node: str | None
    position: int


class RunOutput(Report):
    id: str
    status: str
    output: str
    stderr: str
    late_result: bool


def run_reports(db: Reader, rows: Sequence[Run]) -> list[RunReport]:
    jobs = {id: db.need(JOBS, id) for id in {run.job for run in rows}}
    return [run_report(db, run, jobs[run.job]) for run in rows]


def run_report(db: Reader, run: Run, job: Job | None = None) -> RunReport:
    job = job or db.need(JOBS, run.job)
    started_at, finished_at, ended = run.started_at, run.finished_at, run.ended
    fields = {
        "id": run.id,
        "job_id": job.ref,
        "job_name": job.name,
        "status": run.status,
        "reason": run.reason,
        "source": run.source,
        "attempt": run.attempt,
        "scheduled_for": when(run.slot),
        "claimed_at": utc(run.claimed_at),
        "started_at": started_at and utc(started_at),
        "progress_at": run.progress_at and utc(run.progress_at),
        "finished_at": finished_at and utc(finished_at),
        "duration_seconds": started_at and ((finished_at or db.now) - started_at) / SECOND,
        "silent_seconds": None if ended else max(run.silence(db.moment), 0) / SECOND,
        "error": db.event(ended, RunFailed).error if ended and run.status == "failed" else _UNKNOWN.get(run.reason),
        "exit_code": run.exit_code,
        "late_result": run.late,
        "delivery": _delivery(db, run) if ended and ended < db.position else None,
        "input_tokens": run.input_tokens,
        "output_tokens": run.output_tokens,
        "node": run.node,
        "position": run.opened,
    }
    return validated(RunReport, fields)


def _delivery(db: Reader, run: Run) -> str | None:
    return min((delivery.status for delivery in outbox.of_work(db, run.id)), key=_WORST_FIRST.index, default=None)


class Runs(Calls[Mode]):
    """A run is named by its id, or by a prefix that only it has."""

    @command
    def claim(self, tx: Transaction, job: str, *, remote: bool = False) -> RunReport:
        """Open a manual run for work that the caller does. A `remote` one is lost only by silence."""
        found = schedule.find(tx, job)
        node = None if remote else self._wiring.node.ensure(tx)
        return run_report(tx, runs.claim(tx, found, node, "worker"))

    @procedure
    def claim_due(self, job: str | None = None, *, limit: int = 1) -> builtins.list[RunReport]:
        """Claim slots that are due, for a worker that stands in for the scheduler."""

        def claim(tx: Transaction) -> builtins.list[RunReport]:
            only = None if job is None else schedule.find(tx, job).id
            node = self._wiring.node.ensure(tx)
            while True:  # a pass that only recorded skips has not looked at the jobs behind those
                before, claimed = tx.position, firing.fire_due(tx, node, limit, only=only)
                if claimed or tx.position == before:
                    return run_reports(tx, claimed)

        sweep_if_due(self._wiring, self._door.actor)
        return self._execute(claim)

    @command
    def trigger(self, tx: Transaction, job: str) -> RunReport | None:
        """Hand a manual run to a live `serve`. None if there is none."""
        found = schedule.find(tx, job)
        nodes = serving(tx, self._wiring.presence)
        return run_report(tx, runs.claim(tx, found, nodes[-1].id, "manual")) if nodes else None

    @command
    def start(self, tx: Transaction, run: str) -> RunReport:
        found = ledger.find(tx, run)
        return run_report(tx, tx.append(RUNS, found.id, *rules.start(found)))

    @command
    def progress(self, tx: Transaction, run: str) -> RunReport:
        """Stamp a sign of life. It is refused once the run has ended, which tells its worker to stop."""
        found = ledger.find(tx, run)
        return run_report(tx, tx.append(RUNS, found.id, *rules.stamp(found, tx.moment)))

    @command
    def complete(
        self,
        tx: Transaction,
        run: str,
        output: str = "",
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
    ) -> RunReport:
        """If the run has already ended, the result is kept as a late one and the status stays."""
        outcome = outcome_within(
            tx.settings.limits.output_bytes, output=output, input_tokens=input_tokens, output_tokens=output_tokens
        )
        return run_report(tx, runs.finish(tx, ledger.find(tx, run).id, outcome))

    @command
    def fail(self, tx: Transaction, run: str, error: str = "", *, output: str = "") -> RunReport:
        outcome = outcome_within(
            tx.settings.limits.output_bytes, output=output, reason="error", error=error or "unknown failure"
        )
        return run_report(tx, runs.finish(tx, ledger.find(tx, run).id, outcome))

    @command
    def cancel(self, tx: Transaction, run: str) -> RunReport:
        return run_report(tx, runs.cancel(tx, ledger.find(tx, run).id))

    def track(self, job: str | RunReport) -> "Tracked":
        """Claim, start and end a run in one `with`, or `async with`. It also takes a run from `claim_due`."""
        return Tracked(self, job)

    @query
    def get(self, db: Reader, run: str, *, at: Point = None) -> RunReport:
        db = db.at(at)
        return run_report(db, ledger.find(db, run))

    @waiting
    def wait(self, db: Reader, run: str) -> tuple[RunReport, bool, str]:
        found = ledger.find(db, run)
        return run_report(db, found), found.status not in OPEN, found.id

    @query
    def output(self, db: Reader, run: str, *, at: Point = None) -> RunOutput:
        """For a run that is still going, what it has written so far."""
        db = db.at(at)
        found = ledger.find(db, run)
        if found.output:
            saved = db.event(found.output, Output)
            output, stderr = saved.output, saved.stderr
        else:
            output, stderr = ("", "") if db.is_past else self._wiring.spool.read(found.id)
        return RunOutput(id=found.id, status=found.status, output=output, stderr=stderr, late_result=found.late)

    @query
    def list(
        self,
        db: Reader,
        job: str | None = None,
        *,
        status: str | None = None,
        before: int | None = None,
        limit: int | None = None,
        at: Point = None,
    ) -> builtins.list[RunReport]:
        """Newest first."""
        if status is not None and status not in RUN.transitions:
            raise Invalid("status: it must be claimed, running, completed, failed or unknown")
        db = db.at(at)
        stream = None if job is None else schedule.find(db, job, removed=True).id
        with uncollected():
            return run_reports(db, ledger.runs(db, stream, status, before, limit))


class Tracked:
    """Set `output` before leaving. An exception fails the run, and goes on its way."""

    def __init__(self, calls: Any, job: str | RunReport) -> None:
        self.id, self.output = job.id if isinstance(job, RunReport) else "", ""
        self._calls, self._job = calls, job

    def progress(self) -> Any:
        return self._calls.progress(self.id)

    def __enter__(self) -> "Tracked":
        self.id = self.id or self._calls.claim(self._job).id
        self._calls.start(self.id)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end(error)

    async def __aenter__(self) -> "Tracked":
        self.id = self.id or (await self._calls.claim(self._job)).id
        await self._calls.start(self.id)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._end(error)

    def _end(self, error: BaseException | None) -> Any:
        if error is None:
            return self._calls.complete(self.id, self.output)
        return self._calls.fail(self.id, f"{type(error).__name__}: {error}", output=self.output)
