"""A job as Hermes writes it, for `cron export` and for Hermes's HTTP routes."""

from collections.abc import Sequence
from typing import Any

from hermes_es.api.jobs import is_overdue
from hermes_es.api.runs import run_report
from hermes_es.domain.job import Job, JobPaused
from hermes_es.domain.run import Run, RunFailed
from hermes_es.domain.times import MINUTE, local
from hermes_es.store.reader import Reader
from projections import ledger

Json = dict[str, Any]


def is_enabled(job: Job) -> bool:
    return not job.paused and job.status != "completed"


def hermes_jobs(db: Reader, jobs: Sequence[Job]) -> list[Json]:
    finished = ledger.last_finished(db, [job.id for job in jobs])
    return [_shape(db, job, finished.get(job.id)) for job in jobs]


def served_jobs(db: Reader, jobs: Sequence[Job]) -> list[Json]:
    """With what the routes add. Only a job that has an open run needs a query of its own to find its latest."""
    finished, busy = ledger.last_finished(db, [job.id for job in jobs]), ledger.busy_jobs(db)

    def served(job: Job) -> Json:
        last = finished.get(job.id)
        latest = ledger.runs(db, job.id, limit=1)[0] if job.id in busy else last
        return {
            **_shape(db, job, last),
            "overdue": is_overdue(db, job),
            "position": job.opened,
            "latest_execution": latest and run_report(db, latest, job),
        }

    return [served(job) for job in jobs]


def _shape(db: Reader, job: Job, last: Run | None) -> Json:
    """Hermes's keys, then those of hermes-es that are not at their defaults."""
    task, schedule = job.task, job.schedule
    pause = db.record(job.paused) if job.paused else None

    def time(at: int | None) -> str | None:
        return None if at is None else local(at, schedule.tz).isoformat()

    stored: dict[str, Json] = {
        "cron": {"expr": schedule.expression},
        "interval": {"minutes": schedule.every / MINUTE if schedule.every % MINUTE else schedule.every // MINUTE},
        "once": {"run_at": time(schedule.anchor)},
        "manual": {},
    }
    display = schedule.reading if schedule.kind == "once" else schedule.text  # `in 30m` would not stay true
    error = (
        db.event(last.ended, RunFailed).error
        if last and last.ended and last.status == "failed"
        else last and last.reason
    )
    own = {
        "id": job.ref,
        "name": job.name,
        "prompt": task.prompt,
        "skills": list(task.skills),
        "skill": next(iter(task.skills), None),
        "model": task.model or None,
        "script": task.script or None,
        "no_agent": task.no_agent,
        "context_from": list(task.context_from) or None,
        "schedule": {"kind": schedule.kind, **stored[schedule.kind], "display": display},
        "schedule_display": display,
        "repeat": {"times": job.policy.repeat or (1 if schedule.kind == "once" else None), "completed": job.fired},
        "enabled": is_enabled(job),
        "state": job.status,
        "paused_at": time(pause.at) if pause else None,
        "paused_reason": (pause.event.note or None) if pause and isinstance(pause.event, JobPaused) else None,
        "created_at": time(job.created_at),
        "next_run_at": time(job.next_at),
        "last_run_at": time(last.finished_at) if last else None,
        "last_status": ("ok" if last.status == "completed" else "error") if last else None,
        "last_error": error,
        "deliver": ",".join(task.deliver) or "local",
        "origin": task.origin.model_dump(exclude_defaults=True) if task.origin else None,
        "workdir": task.workdir or None,
        "tz": schedule.tz,
        **task.model_dump(mode="json", include={"command", "failure_deliver"}, exclude_defaults=True),
        **job.policy.model_dump(exclude={"repeat"}, exclude_defaults=True),
    }
    return own | {key: value for key, value in task.extra.items() if key not in own}
