"""The scheduler: it claims slots as they fall due, and performs the runs that this node owns."""

from collections.abc import Callable, Collection, Coroutine
from functools import partial
from typing import Any

from hermes_es.commands import firing, runs
from hermes_es.domain import run as rules
from hermes_es.domain.errors import Invalid, NotFound
from hermes_es.domain.job import Job
from hermes_es.domain.liveness import Process
from hermes_es.domain.run import OPEN, Outcome, Output
from hermes_es.domain.times import utc
from hermes_es.runtime import jobwork
from hermes_es.runtime.context import Context
from hermes_es.runtime.dispatcher import Dispatcher, Plan, Started
from hermes_es.runtime.jobwork import Assignment
from hermes_es.runtime.work import ABANDONED, Work
from hermes_es.store.transaction import Transaction
from projections import ledger, schedule
from projections.ledger import RUNS
from projections.schedule import JOBS

Perform = Callable[[Context, Work, Assignment], Coroutine[Any, Any, Outcome]]


class Scheduler(Dispatcher[Assignment]):
    topics = (
        *("job.created", "job.edited", "job.resumed", "job.activated", "job.deferred", "scheduler.resumed"),
        *("run.claimed", "run.completed", "run.failed", "run.unknown", "run.reaped"),
    )
    longest_sleep_seconds = 5  # timers do not notice when the clock is set, or the host wakes

    def __init__(
        self, context: Context, horizon: int | None = None, only: str | None = None, perform: Perform = jobwork.perform
    ) -> None:
        """With a `horizon`, it leaves later slots alone. With `only`, it leaves other jobs alone."""
        super().__init__(context)
        self._horizon, self._only, self._body = horizon, only, perform
        self._lingering: dict[str, str] = {}

    def plan(self, tx: Transaction, node: str, active: Collection[str]) -> Plan:
        if not self.taking:
            return Plan(ledger.owned_by(tx, node))
        before, cap = tx.position, tx.settings.scheduler.max_parallel
        owned = ledger.owned_by(tx, node)
        room = max(cap - len(set(owned).union(active)), 0) if cap else firing.BATCH
        claimed = firing.fire_due(tx, node, room, tuple(self._lingering.values()), self._horizon, self._only)
        wake_at = schedule.next_due(tx)
        if wake_at is not None and wake_at <= tx.now:  # it waits for room, or for its own last run
            wake_at = schedule.next_due(tx, tx.now)
        return Plan([*owned, *(run.id for run in claimed)], wake_at, again=tx.position > before)

    def prepare(self, tx: Transaction, id: str) -> Assignment:
        run = tx.need(RUNS, id)
        job = tx.need(JOBS, run.job)
        return Assignment(run, job, [found for ref in job.task.context_from for found in _latest_output(tx, job, ref)])

    def start(self, item: Assignment) -> Started:
        run, job, _ = item
        env = {"HERMES_ES_JOB_ID": job.ref, "HERMES_ES_RUN_ID": run.id}
        if run.slot is not None:
            env["HERMES_ES_SCHEDULED_FOR"] = utc(run.slot).isoformat()
        work = Work(self.context, run.id, partial(_start, run.id), partial(_stamp, run.id), spooled=True, env=env)
        return Started(self._perform(work, item), work.stop)

    async def _perform(self, work: Work, item: Assignment) -> None:
        context, id = self.context, work.id
        outcome = await work.supervise(self._body(context, work, item), item.job.policy.max_runtime)
        self._lingering[id] = item.job.id
        await context.persist(partial(_finish, id, outcome, work.was_stopped and work.left_running))
        if work.spooled_bytes:
            context.spool.discard(id)
        if late := await work.late_result():
            await context.persist(partial(_finish_late, id, late))
        del self._lingering[id]


def _latest_output(tx: Transaction, job: Job, ref: str) -> list[tuple[str, str]]:
    try:
        source = job if ref == "self" else schedule.find(tx, ref, removed=True)
    except NotFound:
        return []
    except Invalid as error:  # several jobs have come to share the name; raising would stop every job's scheduling
        return [(ref, f"[Note: this output is left out, because {error}.]")]
    return [
        (source.name, tx.event(run.output, Output).output[: jobwork.CONTEXT_CHARACTERS])
        for run in ledger.runs(tx, source.id, "completed", limit=1)
        if run.output
    ]


def _start(id: str, tx: Transaction, process: Process | None) -> None:
    run = tx.need(RUNS, id)
    if run.status != "running" or (process and process != run.process):
        tx.decide(RUNS, id, rules.start, process)


def _stamp(id: str, tx: Transaction) -> None:
    tx.decide(RUNS, id, rules.stamp, tx.moment)


def _finish(id: str, outcome: Outcome, still_running: bool, tx: Transaction) -> None:
    run = tx.need(RUNS, id)
    if run.status in OPEN:
        if run.status == "claimed" and not outcome.reason:
            tx.decide(RUNS, id, rules.start)
        runs.finish(tx, id, outcome, still_running=still_running)
    elif outcome.reason == ABANDONED:
        runs.keep_output(tx, id, outcome.output, outcome.stderr)
    elif run.status != "completed" and run.reason != outcome.reason:  # or else this very command got through before
        _finish_late(id, outcome, tx)
    if run.process and not still_running:  # or else a sweep goes on trying to end it
        tx.decide(RUNS, id, rules.reap)


def _finish_late(id: str, outcome: Outcome, tx: Transaction) -> None:
    if not tx.need(RUNS, id).late:
        runs.finish(tx, id, outcome)
