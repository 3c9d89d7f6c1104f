"""The agent's half of Chronos: which timers it wants, and what becomes of a fire."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from hermes_es.commands import firing
from hermes_es.domain.job import JOB, Job
from hermes_es.domain.machine import Record
from hermes_es.domain.run import slot_run_id
from hermes_es.domain.times import END_OF_TIME, MINUTE, SECOND
from hermes_es.store.reader import Reader
from hermes_es.store.transaction import Transaction
from projections import ledger, outbox, schedule, sessions
from projections.ledger import RUNS
from projections.schedule import JOBS

_OF_A_JOB = tuple(kind.topic for kind in JOB.events)
_OF_ALL_JOBS = ("scheduler.paused", "scheduler.resumed")
TOPICS = (*_OF_A_JOB, *_OF_ALL_JOBS, "delivery.deferred")
"""Events after which other timers may be wanted."""
WAKE = "hermes-es:wake"
"""The `job_id` of the one timer that is not a job's. Its fire does nothing but start the service."""
Wanted = dict[str, int | None]
"""When each timer should fire, by `job_id`. None is for one that should not be armed."""


class Verdict(NamedTuple):
    status: Literal["accepted", "skipped", "duplicate", "stale", "paused", "gone", "awake", "early", "no_room"]
    run: str | None = None


def wanted(db: Reader, streams: Iterable[str] | None = None) -> Wanted:
    """The timers of these jobs, or of all."""
    paused = schedule.all_paused(db)
    jobs = schedule.jobs(db) if streams is None else [db.need(JOBS, stream) for stream in streams]
    return {job.ref: job.next_at if job.status == "scheduled" and not paused else None for job in jobs}


def wanted_after(db: Reader, records: Iterable[Record]) -> Wanted:
    """The timers that these events may have changed."""
    changed = {(record.event.topic, record.stream) for record in records}
    if any(topic in _OF_ALL_JOBS for topic, _ in changed):
        return wanted(db)
    return wanted(db, {stream for topic, stream in changed if topic in _OF_A_JOB})


def wake_at(db: Reader, *, leaving: bool) -> int | None:
    """When there is work that no slot's fire will bring: a retry, a delivery, a remote run to judge, a message.

    What is due already is a running service's to do. One that is `leaving` has itself woken for it a minute later.
    """
    owing = [] if schedule.all_paused(db) else schedule.owing(db, END_OF_TIME, 1)
    times = [
        *(job.owed_at or 0 for job in owing),
        *(delivery.due_at for delivery in outbox.heads(db)),
        *(
            (run.progress_at or run.claimed_at) + run.bound + SECOND
            for run in ledger.busy(db)
            if run.ended is None and run.node is None and run.bound
        ),
        *(0 for _ in sessions.ready(db, 1)),
    ]
    return min((time if time > db.now else db.now + MINUTE for time in times if leaving or time > db.now), default=None)


def take_fire(tx: Transaction, job: Job | None, fire_at: int | None, node: str, *, busy: bool, room: bool) -> Verdict:
    """A fire counts only if it names the job's next slot, and that is due. Claiming moves the slot on, for ever."""
    if job is None or job.status in ("removed", "forgotten"):
        return Verdict("gone")
    # A next slot that has a run, because the clock was set back, goes on to `fire`, which passes over it.
    if fire_at is not None and fire_at != job.next_at and (run := tx.get(RUNS, slot_run_id(job.id, fire_at))):
        return Verdict("duplicate", run.id)
    if job.status in ("paused", "held") or schedule.all_paused(tx):
        return Verdict("paused")
    if job.status != "scheduled" or job.next_at is None:
        return Verdict("stale")
    if fire_at is not None and abs(fire_at - job.next_at) >= SECOND:  # a timer need only keep whole seconds
        return Verdict("stale")
    if job.next_at > tx.now:
        return Verdict("stale" if fire_at is None else "early")
    claimed = firing.fire(tx, job, node, busy=busy, room=room, source="chronos")
    if tx.need(JOBS, job.id).next_at == job.next_at:
        return Verdict("no_room")
    return next((Verdict("accepted", run.id) for run in claimed if run.source == "chronos"), Verdict("skipped"))
