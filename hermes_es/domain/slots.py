"""The job machine's rules. Every slot ends as a run, or in a `job.skipped` event that says why."""

from collections.abc import Sequence

from hermes_es.domain.errors import Invalid, Refused
from hermes_es.domain.job import (
    Job,
    JobActivated,
    JobCompleted,
    JobDeferred,
    JobErrored,
    JobFired,
    JobPaused,
    JobRecovered,
    JobRemoved,
    JobResumed,
    JobSkipped,
    JobTroubled,
    SkipReason,
    Trouble,
)
from hermes_es.domain.machine import Event
from hermes_es.domain.run import Run, Source
from hermes_es.domain.times import DAY, HOUR, MINUTE, micros

MAX_WAITING = 100
"""The most slots that catch-up `all` or overlap `queue` keeps waiting."""
MAX_OWED = 1000


def is_due(job: Job, now: int) -> bool:
    return job.next_at is not None and job.next_at <= now


def is_ahead(job: Job, now: int) -> bool:
    """Whether a wrong clock has pushed the job past slots that are still to come."""
    if job.status != "scheduled" or job.next_at is None or job.moved_at <= now + MINUTE:
        return False
    expected = job.schedule.after(now)
    return expected is not None and job.next_at > expected


def tick(job: Job, now: int, *, busy: bool, room: bool, source: Source = "schedule") -> list[Event]:
    """What becomes of the slots that are due. `busy` says that a run of this job is still going."""
    if job.status != "scheduled" or job.next_at is None or job.next_at > now:
        return []
    policy = job.policy
    if busy and policy.overlap == "skip" and job.schedule.kind != "once":
        return skip(job, now, "overlap")
    blocked = policy.overlap != "allow" and (busy or any(item.not_before <= now for item in job.owed))
    newest = _newest(job, now)
    source_if_deferred: Source = "overlap" if newest == job.next_at else "catch_up"
    if policy.catch_up == "all" and (blocked or newest != job.next_at):
        return _defer(job, now, MAX_WAITING, source_if_deferred)
    if not (room or blocked):
        return []
    if policy.catch_up == "skip" and job.schedule.kind != "once" and now - newest > (grace := _grace(job, newest)):
        return skip(job, now, "missed", lateness=now - newest, grace=grace)
    if blocked:
        return _defer(job, now, 1, source_if_deferred)
    fired = JobFired(slot=newest, source=source, next_at=_following(job, newest, 1))
    return [*skip(job, newest - 1, "missed"), fired]


def tick_owed(job: Job, now: int, *, busy: bool) -> list[Event]:
    """Fire the oldest deferred slot that may start."""
    if job.status != "scheduled" or (busy and job.policy.overlap != "allow"):
        return []
    ready = [item for item in job.owed if item.not_before <= now]
    return [JobFired(slot=item.slot, attempt=item.attempt, source=item.source, owed=True) for item in ready[:1]]


def skip(
    job: Job, until: int, reason: SkipReason, lateness: int | None = None, grace: int | None = None
) -> list[Event]:
    """Account for all slots up to `until` in one event."""
    if job.next_at is None or job.next_at > until:
        return []
    last = _newest(job, until)
    return [
        JobSkipped(
            reason=reason,
            first=job.next_at,
            last=last,
            count=1 + job.schedule.count(job.next_at, last),
            next_at=job.schedule.after(last),
            rule={"missed": job.policy.catch_up, "overlap": job.policy.overlap}.get(reason),
            lateness=lateness,
            grace=grace,
        )
    ]


def skip_recurring(job: Job, now: int, reason: SkipReason) -> list[Event]:
    """Skip what is due, unless it is a one-shot: that runs late."""
    return [] if job.schedule.kind == "once" else skip(job, now, reason)


def skip_owed(job: Job, reason: SkipReason) -> list[Event]:
    """Give up the deferred slots. Each has its own event, because slots between them may have run."""
    return [JobSkipped(reason=reason, first=item.slot, last=item.slot, count=1, owed=True) for item in job.owed]


def pass_over(fired: JobFired) -> JobSkipped:
    """What stands in place of a fire whose slot already has its run, as after the clock was set back."""
    return JobSkipped(
        reason="already_run", first=fired.slot, last=fired.slot, count=1, owed=fired.owed, next_at=fired.next_at
    )


def settle(job: Job) -> list[Event]:
    """A job with no slot left is completed; but a schedule that should go on for ever has failed."""
    if job.status != "scheduled" or job.next_at is not None or job.owed or job.schedule.kind == "manual":
        return []
    if runs_left(job) == 0 or job.schedule.kind == "once" or len(job.schedule.expression.split()) == 7:
        return [JobCompleted()]
    return [JobErrored(error="the schedule has no next time")]


def pause(job: Job, note: str = "", by_file: bool = False) -> list[Event]:
    if job.status in ("completed", "error"):
        raise Refused(f"job {job.ref} has no next run, so there is nothing to pause")
    return [] if job.paused else [JobPaused(note=note, by_file=by_file)]


def resume(job: Job, now: int) -> list[Event]:
    """Undo a pause, try again after an error, or re-anchor a job that a wrong clock pushed ahead."""
    if job.status == "error" or is_ahead(job, now):
        return [JobResumed(next_at=job.schedule.after(now))]
    if job.status == "scheduled":
        return []
    if job.status == "held":
        raise Refused(f"job {job.ref} is mirrored from Hermes; `import hermes --activate` hands it over")
    if job.status == "completed":
        remedy = "a higher --repeat" if runs_left(job) == 0 else "a new schedule"
        raise Refused(f"job {job.ref} is completed; `cron edit` can give it {remedy}")
    skipped = skip_recurring(job, now, "paused")
    return [*skipped, JobResumed(next_at=job.schedule.after(now) if skipped else job.next_at)]


def activate(job: Job, now: int) -> list[Event]:
    """Take a mirrored job over. Hermes may have run any slot until now, so none of them runs here."""
    return [*skip(job, now, "imported"), JobActivated(), *([JobPaused(by_file=True)] if job.paused else [])]


def remove(job: Job, now: int) -> list[Event]:
    return [*skip(job, now, "paused" if job.paused else "removed"), *skip_owed(job, "removed"), JobRemoved()]


def backfill_slots(job: Job, first: int, last: int, now: int) -> list[int]:
    """The past slots in a range. The scheduler keeps those that it has not reached yet."""
    if first > last:
        raise Invalid("the backfill ends before it begins")
    if job.status in ("held", "error"):
        raise Refused(f"job {job.ref} cannot be backfilled while its state is {job.status}")
    last = min(last, now, now if job.next_at is None else job.next_at - 1)
    count = job.schedule.count(first - 1, last) if first <= last else 0
    if count + len(job.owed) > MAX_OWED:
        raise Invalid(f"that range holds {count} slots, and a job can be owed {MAX_OWED}; backfill it in parts")
    return job.schedule.upcoming(job.schedule.after(first - 1), count)


def backfill(job: Job, slots: Sequence[int]) -> list[Event]:
    owed = {item.slot for item in job.owed}
    fresh = tuple(slot for slot in slots if slot not in owed)
    return [JobDeferred(source="backfill", slots=fresh)] if fresh else []


def retry(job: Job, run: Run, now: int) -> list[Event]:
    """Only a slot's run that failed by itself is tried again, and only if the job asks."""
    if run.status != "failed" or run.reason == "cancelled" or run.slot is None or run.attempt > job.policy.retries:
        return []
    if job.status not in ("scheduled", "paused", "completed") or len(job.owed) >= MAX_OWED:
        return []
    delay = min(micros(job.policy.retry_delay) << (run.attempt - 1), max(DAY, micros(job.policy.retry_delay)))
    return [JobDeferred(source="retry", slots=(run.slot,), attempt=run.attempt + 1, not_before=now + delay)]


def report(job: Job, trouble: Trouble | None, now: int, remind_after: int) -> list[Event]:
    """Alert on a new kind of trouble, fold repeats until a reminder is due, and say once that it is over."""
    if job.status in ("held", "removed", "forgotten"):
        return []
    if trouble is None:
        return [JobRecovered()] if job.trouble else []
    alerted = job.alerted_at is None or trouble != job.trouble or now - job.alerted_at >= remind_after
    return [JobTroubled(trouble=trouble, alerted=alerted)] if alerted or trouble != "overdue" else []


def _newest(job: Job, until: int) -> int:
    # An imported `next_at` need not be one of the schedule's own slots.
    return max(job.schedule.latest(until) or 0, job.next_at or 0)


def runs_left(job: Job) -> int | None:
    return None if job.policy.repeat is None else max(job.policy.repeat - job.fired, 0)


def _following(job: Job, slot: int, runs: int) -> int | None:
    left = runs_left(job)
    return None if job.schedule.kind == "once" or (left is not None and left <= runs) else job.schedule.after(slot)


def _grace(job: Job, slot: int) -> int:
    period = (job.schedule.after(slot) or slot) - slot
    return min(max(period // 2, 2 * MINUTE), 2 * HOUR)


def _defer(job: Job, now: int, most: int, source: Source) -> list[Event]:
    """Keep the newest due slots waiting, and skip those for which there is no place."""
    most = min(most, MAX_WAITING - len(job.owed), runs_left(job) or most)
    if most <= 0:
        return skip(job, now, "overlap")
    slots = [_newest(job, now)]
    while len(slots) < most and slots[-1] != job.next_at:
        slots.append(_newest(job, slots[-1] - 1))
    deferred = JobDeferred(
        source="overlap" if source == "overlap" else "catch_up",
        slots=tuple(reversed(slots)),
        next_at=_following(job, slots[0], len(slots)),
    )
    return [*skip(job, slots[-1] - 1, "missed"), deferred]
