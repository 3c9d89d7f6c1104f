"""A job as Hermes writes it, for `cron export` and for Hermes's HTTP routes."""

from typing import Any

from hermes_es.domain.job import Job, JobPaused
from hermes_es.domain.run import RunFailed
from hermes_es.domain.times import MINUTE, local
from hermes_es.store.reader import Reader
from projections import ledger


def hermes_job(db: Reader, job: Job) -> dict[str, Any]:
    """Hermes's keys, then those of hermes-es that are not at their defaults."""
    task, schedule, last = job.task, job.schedule, ledger.last_finished(db, [job.id]).get(job.id)
    pause = db.record(job.paused) if job.paused else None

    def time(at: int | None) -> str | None:
        return None if at is None else local(at, schedule.tz).isoformat()

    stored: dict[str, dict[str, Any]] = {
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
    return {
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
        "enabled": pause is None and job.status != "completed",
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
        **task.extra,
        "tz": schedule.tz,
        **task.model_dump(mode="json", include={"command", "failure_deliver"}, exclude_defaults=True),
        **job.policy.model_dump(exclude={"repeat"}, exclude_defaults=True),
    }
