"""Turning due slots into claims. The ticker, a second process, Chronos and backfill all come through `fire`."""

from collections.abc import Collection, Sequence

from hermes_es.commands import deliveries, runs
from hermes_es.domain import slots
from hermes_es.domain.job import Job, JobErrored, JobFired
from hermes_es.domain.machine import Event
from hermes_es.domain.run import Run, Source, slot_run_id
from hermes_es.domain.times import micros, show_duration
from hermes_es.store.transaction import Transaction
from projections import ledger, schedule
from projections.ledger import RUNS
from projections.schedule import JOBS

BATCH = 1000
"""The most jobs that one command fires, so that the write lock is never held for long."""


def fire_due(
    tx: Transaction,
    node: str,
    room: int,
    lingering: Collection[str] = (),
    horizon: int | None = None,
    only: str | None = None,
) -> list[Run]:
    """Deal with jobs that were due by `horizon`. `lingering` has jobs whose ended run this node could not stop."""
    horizon = tx.now if horizon is None else min(horizon, tx.now)
    first = schedule.next_due(tx)
    if first is None or first > horizon or schedule.all_paused(tx):
        return []
    busy = ledger.busy_jobs(tx) | set(lingering)
    if only:
        candidates = [only]
    else:
        limit = min(room, BATCH) + len(busy)
        waiting = (*schedule.owing(tx, horizon, limit), *schedule.due(tx, horizon, limit))
        # A job that overlaps itself has its skip recorded even when there is no room, and others are ahead of it.
        candidates = [*(job.id for job in waiting), *sorted(busy)]
    claimed: list[Run] = []
    for id in dict.fromkeys(candidates):
        job = tx.need(JOBS, id)
        if slots.is_due(job, horizon) or (job.owed_at is not None and job.owed_at <= horizon):
            claimed += fire(tx, job, node, busy=id in busy, room=len(claimed) < room)
    return claimed


def fire(tx: Transaction, job: Job, node: str, *, busy: bool, room: bool, source: Source = "schedule") -> list[Run]:
    """Account for one job's due slots, and claim at most one of them."""
    if job.status != "scheduled" or schedule.all_paused(tx):
        return []
    job = alert_if_overdue(tx, job)
    try:
        events = slots.tick(job, tx.now, busy=busy, room=room, source=source)
    except (ValueError, ArithmeticError) as error:  # its zone is gone from this host, say; the other jobs go on
        tx.append(JOBS, job.id, JobErrored(error=str(error)))
        return []
    claimed = _claim(tx, job, node, events)
    if room and not claimed:
        claimed = _claim(tx, job, node, slots.tick_owed(tx.need(JOBS, job.id), tx.now, busy=busy))
    tx.decide(JOBS, job.id, slots.settle)
    return claimed


def alert_if_overdue(tx: Transaction, job: Job) -> Job:
    if job.next_at is not None and (late := tx.now - job.next_at) > micros(tx.settings.alerts.overdue_seconds):
        deliveries.alert(tx, job, "overdue", f"is overdue by {show_duration(late)}")
        return tx.need(JOBS, job.id)
    return job


def _claim(tx: Transaction, job: Job, node: str, events: Sequence[Event]) -> list[Run]:
    claimed = []
    for event in events:
        if type(event) is not JobFired:
            tx.append(JOBS, job.id, event)
        elif tx.get(RUNS, slot_run_id(job.id, event.slot, event.attempt)):
            tx.append(JOBS, job.id, slots.pass_over(event))
        else:
            claimed.append(
                runs.claim(tx, tx.append(JOBS, job.id, event), node, event.source, event.slot, event.attempt)
            )
    return claimed
