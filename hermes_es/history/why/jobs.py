"""Whether a job runs, and what became of a slot."""

from itertools import count, takewhile

from hermes_es.domain.control import CONTROL_ID, SchedulerPaused
from hermes_es.domain.job import Job, JobSkipped
from hermes_es.domain.run import slot_run_id
from hermes_es.domain.times import MINUTE, SECOND, show_duration, utc
from hermes_es.history.why.case import Case, shown
from hermes_es.history.why.runs import of_run
from hermes_es.store import log
from hermes_es.store.reader import Reader
from projections import ledger, recovery, schedule
from projections.ledger import RUNS
from projections.schedule import JOBS, SKIPS, Skip

_SKIPPED = {
    "missed": "no scheduler got to it in time, and the job's catch-up rule gave it up",
    "overlap": "an earlier run of the job was still going",
    "paused": "it was paused",
    "edited": "the job was edited before a scheduler got to it",
    "removed": "the job was removed before a scheduler got to it",
    "already_run": "it already had its run",
    "imported": "Hermes was still in charge of the job, and may have run it",
    "restored": "it passed between a backup and its restore, so it may have run already",
}
_IDLE = {
    "paused": "it is paused",
    "held": "it is mirrored from Hermes, and has not been activated",
    "completed": "it has no slot left",
    "error": "its next time cannot be computed",
    "removed": "it was removed",
    "forgotten": "it was removed and forgotten",
}


def of_job(db: Reader, job: Job) -> Case:
    answer = f"Job {job.name} "
    if hindrance := _hindrance(db, job):
        answer += f"does not run: {hindrance}."
    elif job.next_at is None:
        answer += f"runs {job.schedule.reading}."
    else:
        answer += f"runs {job.schedule.reading}, and {'is next' if job.next_at > db.now else 'has been'} due "
        answer += f"{'at' if job.next_at > db.now else 'since'} {shown(db, job.next_at)}."
    positions = [job.opened, job.defined, *_pauses(db, job), *([job.changed] if job.status != "scheduled" else [])]
    run = next(iter(ledger.runs(db, job.id, limit=1)), None)
    for skip in schedule.skips(db, job.id, limit=1):
        if run is None or skip.opened > run.opened:
            answer += f" Its slot of {shown(db, skip.last_slot)} was skipped because {_SKIPPED[skip.reason]}."
            positions.append(skip.opened)
    latest = of_run(db, run) if run else Case("It has not run yet.", ())
    return Case(f"{answer} {latest.answer}", [*positions, *latest.positions])


def of_slot(db: Reader, job: Job, time: int) -> Case:
    """A time typed to the minute means any slot in that minute: those of an interval rarely fall on one."""
    end = time + (SECOND if time % MINUTE else MINUTE)
    then = db.at(utc(time - 1)).get(JOBS, job.id) or db.at(utc(end)).get(JOBS, job.id)
    slot = (then or job).schedule.after(time - 1)
    slot = slot if slot is not None and slot < end else None
    denial = f"Job {job.name} did not run at {shown(db, slot or time)}"
    if slot is not None:
        attempts = list(takewhile(bool, (db.get(RUNS, slot_run_id(job.id, slot, attempt)) for attempt in count(1))))
        if attempts and attempts[-1]:
            case = of_run(db, attempts[-1])
            answer = f"Job {job.name} did run for the slot of {shown(db, slot)}. {case.answer}"
            return Case(answer, [*(run.ended for run in attempts if run), *case.positions])
        if any(item.slot == slot for item in job.owed):
            wait = _hindrance(db, job) or "it waits for room, or for the job's last run to end"
            return Case(f"{denial} yet. The slot was put off, and is still owed: {wait}.", [job.changed])
        covering = "job = ? AND opened > ? AND first_slot <= ? AND last_slot >= ?"
        for skip in db.select(SKIPS, covering, (job.id, then.changed if then else 0, slot, slot), limit=1):
            return _skipped(db, job, skip, slot, denial)
    if then is None:
        return Case(f"{denial}: it was only created at {shown(db, job.created_at)}.", [job.opened])
    if slot is None or slot < then.created_at:
        near = [at for at in (then.schedule.latest(time), then.schedule.after(time)) if at and at >= then.created_at]
        nearest = f" Its nearest slots: {' and '.join(shown(db, at) for at in near)}." if near else ""
        return Case(
            f"{denial}: it had no slot then, as it was to run {then.schedule.reading}.{nearest}", [then.defined]
        )
    if job.next_at is None or job.next_at > slot:
        ahead = "its next time had already been set later than that"
        return Case(f"{denial}: {_IDLE.get(then.status, ahead)}.", [then.defined, then.changed])
    if slot > db.now:
        return Case(f"The slot of {shown(db, slot)} is still to come for job {job.name}.", [job.defined])
    wait = _hindrance(db, job) or "the scheduler has had no room for it, or has died or stalled (`cron status`)"
    return Case(
        f"{denial}, and the slot is still open: {wait}.", [job.defined, *_pauses(db, job), *_services(db, db.position)]
    )


def _skipped(db: Reader, job: Job, skip: Skip, slot: int, denial: str) -> Case:
    answer, positions = f"{denial}. The slot was skipped because {_SKIPPED[skip.reason]}", [skip.opened]
    if skip.reason == "overlap":
        going = [db.need(RUNS, run.id) for run in ledger.busy(db.at(skip.opened)) if run.job == job.id]
        for run in going[:1]:
            answer += f" (run {run.id[:8]}, claimed at {shown(db, run.claimed_at)})"
            positions += [run.opened, run.ended or 0]
    elif skip.reason == "paused":
        before = db.at(db.record(skip.opened, log.NO_TEXT).command - 1)
        positions += _pauses(before, before.get(JOBS, job.id) or job)
    elif skip.reason == "missed":
        answer += f" ({db.event(skip.opened, JobSkipped).rule}), {show_duration(skip.recorded_at - slot)} later"
        positions += _services(db, skip.opened)
        last = recovery.nodes(db, "serve", db.at(utc(slot)).position + 1, 1)
        positions += [at for node in last for at in (node.opened, node.changed)]
        if not last:
            answer += ". No `serve` had been started by then"
        elif (seen := last[0].last_seen_at) is not None and seen < slot:
            how = "had stopped" if last[0].status == "stopped" else "was lost, and last seen"
            answer += f". The `serve` before it {how} at {shown(db, seen)}"
    return Case(f"{answer}.", positions)


def _hindrance(db: Reader, job: Job) -> str | None:
    if job.status != "scheduled":
        return _IDLE[job.status]
    if schedule.all_paused(db):
        return "every job is paused (`cron resume --all`)"
    if job.next_at is not None and job.next_at <= db.now and all(n.role != "serve" for n in recovery.live_nodes(db)):
        return "no `hermes-es serve` is running"
    return None


def _pauses(db: Reader, job: Job) -> list[int]:
    """The events that keep a job paused: its own, and the scheduler's."""
    last = "originator_id = ? AND topic = ? AND {position} + 0 <= ? ORDER BY originator_version DESC LIMIT 1"
    params = (CONTROL_ID, SchedulerPaused.topic, db.position)
    everything = log.where(db.sql, last, params, log.NO_TEXT) if schedule.all_paused(db) else []
    return [*filter(None, [job.paused]), *(record.position for record in everything)]


def _services(db: Reader, position: int) -> list[int]:
    """The start and the end of the last `serve` up to a position."""
    return [at for node in recovery.nodes(db, "serve", position + 1, 1) for at in (node.opened, node.changed)]
