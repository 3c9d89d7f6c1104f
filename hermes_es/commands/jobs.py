"""Defining jobs, and what an operator does to them."""

from collections.abc import Mapping
from typing import Any

from hermes_es.domain import slots
from hermes_es.domain.control import CONTROL_ID, SchedulerPaused, SchedulerResumed
from hermes_es.domain.errors import Invalid, Refused, TooLarge, validated
from hermes_es.domain.job import Job, JobCreated, JobEdited, JobPaused
from hermes_es.domain.jobspec import Entry, JobSpec
from hermes_es.domain.run import slot_run_id
from hermes_es.domain.schedule import Schedule, cron, read_schedule
from hermes_es.domain.times import read_duration, zone
from hermes_es.store.transaction import Transaction
from projections import schedule as view
from projections.ledger import RUNS
from projections.schedule import CONTROLS, JOBS


def create(tx: Transaction, spec: JobSpec) -> Job:
    """Add a job. One that was removed comes back under its id, with its history."""
    earlier = view.by_id(tx, spec.id) if spec.id else None
    if earlier and earlier.status not in ("removed", "forgotten"):
        raise Refused(f"there is already a job {spec.id!r}; edit it, or use another id")
    job = _create(tx, earlier, Entry(spec=spec), "")
    _check_count(tx)
    return job


def edit(tx: Transaction, job: Job, changes: Mapping[str, Any]) -> Job:
    if changes.get("id", job.ref) != job.ref:
        raise Invalid("a job's id cannot be changed")
    spec = validated(JobSpec, {**JobSpec.fields_of(job.schedule, job.policy, job.task), **changes})
    # Typing `in 30m` again means 30 minutes from now.
    return _edit(tx, job, Entry(spec=spec), job.entry, reread="schedule" in changes and job.schedule.kind == "once")


def load(tx: Transaction, entries: Mapping[str, Entry]) -> dict[str, int]:
    """Apply a jobs file's entries, by their digests, whole or not at all. One that is as last time changes nothing."""
    counts = {"created": 0, "updated": 0, "unchanged": 0}
    loaded = set(tx.column(JOBS, "entry"))
    fresh = {digest: entry for digest, entry in entries.items() if digest not in loaded}
    known = view.by_ids(tx, [entry.spec.id for entry in fresh.values()])
    counts["unchanged"] = len(entries) - len(fresh)
    for digest, entry in fresh.items():
        try:
            counts[load_entry(tx, known.get(entry.spec.id), entry, digest)] += 1
        except Invalid as error:
            raise type(error)(f"job {entry.spec.id!r}: {error}") from None
    _check_count(tx)
    return counts


def load_entry(tx: Transaction, job: Job | None, entry: Entry, digest: str) -> str:
    if job and job.entry == digest:
        return "unchanged"
    before, fresh = job, job is None or job.status in ("removed", "forgotten")
    job = _edit(tx, job, entry, digest) if job and not fresh else _create(tx, job, entry, digest)
    if entry.paused and job.status in ("scheduled", "held"):
        tx.decide(JOBS, job.id, slots.pause, entry.paused_reason, by_file=True)
    elif not entry.paused and job.status == "paused" and job.paused and tx.event(job.paused, JobPaused).by_file:
        resume(tx, job)
    if before is None or fresh:
        return "created"
    return "unchanged" if _essence(before) == _essence(tx.need(JOBS, job.id)) else "updated"


def resume(tx: Transaction, job: Job) -> Job:
    tx.decide(JOBS, job.id, slots.resume, tx.now)
    return _settled(tx, job.id)


def backfill(tx: Transaction, job: Job, first: int, last: int) -> list[int]:
    """Owe the job those past slots in the range that have no run."""
    wanted = slots.backfill_slots(job, first, last, tx.now)
    missing = [slot for slot in wanted if tx.get(RUNS, slot_run_id(job.id, slot)) is None]
    tx.decide(JOBS, job.id, slots.backfill, missing)
    return missing


def pause_all(tx: Transaction, note: str = "") -> None:
    if not view.all_paused(tx):
        tx.append(CONTROLS, CONTROL_ID, SchedulerPaused(note=note))


def resume_all(tx: Transaction) -> None:
    """Jobs that were paused one by one stay paused."""
    if view.all_paused(tx):
        with tx.because(tx.append(CONTROLS, CONTROL_ID, SchedulerResumed()).changed):
            for job in view.due(tx, tx.now):
                tx.decide(JOBS, job.id, slots.skip_recurring, tx.now, "paused")
                _settled(tx, job.id)


def _create(tx: Transaction, earlier: Job | None, entry: Entry, digest: str) -> Job:
    stream = earlier.id if earlier and earlier.status == "removed" else _new_stream(tx)
    schedule = entry.schedule or _read(tx, entry.spec)
    policy, task = _named(tx, entry.spec, stream).split()
    used_up = entry.fired >= (policy.repeat or entry.fired + 1) or (schedule.kind == "once" and entry.fired)
    next_at = None if used_up else entry.next_at or schedule.first(tx.now)
    created = JobCreated(schedule=schedule, policy=policy, task=task, entry=digest, next_at=next_at, fired=entry.fired)
    tx.append(JOBS, stream, created)
    return _settled(tx, stream)


def _edit(tx: Transaction, job: Job, entry: Entry, digest: str, *, reread: bool = False) -> Job:
    policy, task = _named(tx, entry.spec, job.id).split()
    schedule = _edited_schedule(tx, job.schedule, entry, reread)
    old, new = JobSpec.fields_of(job.schedule, job.policy, job.task), JobSpec.fields_of(schedule, policy, task)
    edits = {field: (old[field], value) for field, value in new.items() if value != old[field]}
    if not edits and schedule == job.schedule and digest == job.entry:
        return job
    same_instant = schedule.kind == job.schedule.kind == "once" and schedule.anchor == job.schedule.anchor
    moved = not (same_instant or schedule.agrees_with(job.schedule))
    fired = 0 if moved and "once" in (schedule.kind, job.schedule.kind) else job.fired
    used_up = policy.repeat is not None and fired >= policy.repeat
    next_at = job.next_at
    if used_up or moved or (next_at is None and schedule.kind != "once"):
        if job.status != "error":
            tx.decide(JOBS, job.id, slots.skip, tx.now, "paused" if job.paused else "edited")
        next_at = None if used_up else schedule.after(tx.now)
        if next_at is None and schedule.kind == "once" and not used_up:
            raise Invalid("schedule: that time has passed, and an edit never makes a past time due; use `cron run`")
    edited = JobEdited(
        schedule=schedule, policy=policy, task=task, entry=digest, next_at=next_at, fired=fired, edits=edits
    )
    tx.append(JOBS, job.id, edited)
    return _settled(tx, job.id)


def _edited_schedule(tx: Transaction, old: Schedule, entry: Entry, reread: bool) -> Schedule:
    spec = entry.spec
    if entry.schedule:
        new = old if entry.schedule.agrees_with(old) else entry.schedule
    elif reread or spec.schedule.split() != old.text.split():
        new = _read(tx, spec.model_copy(update={"tz": spec.tz or old.tz}))
    elif (spec.tz or old.tz) == old.tz:
        new = old
    elif old.kind == "once" and read_duration(old.text.lower().removeprefix("in ")) is not None:
        new = old.model_copy(update={"tz": zone(spec.tz or old.tz).key})  # `in 30m` is the same instant in any zone
    elif old.kind == "cron":  # not read as typed, because it may have Hermes's six fields
        new = cron(old.text, spec.tz or old.tz, old.expression)
    else:
        new = _read(tx, spec)
    same_interval = new.every and new.every == old.every
    return new.model_copy(update={"anchor": old.anchor}) if same_interval else new  # it keeps its phase


def _essence(job: Job) -> tuple[object, ...]:
    return job.schedule, job.policy, job.task, job.paused


def _read(tx: Transaction, spec: JobSpec) -> Schedule:
    try:
        return read_schedule(spec.schedule, spec.tz or tx.settings.tz, tx.now)
    except Invalid as error:
        raise Invalid(f"schedule: {error}") from None


def _named(tx: Transaction, spec: JobSpec, stream: str) -> JobSpec:
    if len(spec.prompt.encode(errors="replace")) > tx.settings.limits.message_bytes:
        raise TooLarge(f"prompt: it is over {tx.settings.limits.message_bytes} bytes (limits.message_bytes)")
    return spec.model_copy(update={"id": spec.id or stream, "name": spec.name or spec.id or spec.default_name})


def _new_stream(tx: Transaction) -> str:
    while tx.get(JOBS, stream := tx.token(6)):  # twelve digits, as in Hermes, are few enough to collide
        pass
    return stream


def _settled(tx: Transaction, id: str) -> Job:
    tx.decide(JOBS, id, slots.settle)
    return tx.need(JOBS, id)


def _check_count(tx: Transaction) -> None:
    """Counting takes a scan, which is only worth it once the log is long enough to hold that many jobs."""
    limit = tx.settings.limits.jobs
    if tx.position > limit and tx.count(JOBS) > limit and view.job_count(tx) > limit:
        raise TooLarge(f"a store holds at most {limit} jobs (limits.jobs)")
