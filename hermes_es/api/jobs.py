"""`es.jobs`."""

import builtins
import os
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from hermes_es.api.calls import Calls, Mode, command, procedure, query
from hermes_es.api.report import Report, when
from hermes_es.commands import jobs
from hermes_es.domain import slots
from hermes_es.domain.address import Address
from hermes_es.domain.errors import Invalid, validated
from hermes_es.domain.job import Job
from hermes_es.domain.jobspec import JobSpec
from hermes_es.domain.run import Run
from hermes_es.domain.schedule import read_schedule
from hermes_es.domain.times import micros, read_time, utc
from hermes_es.settings import Settings
from hermes_es.store.bulk import uncollected
from hermes_es.store.reader import Point, Reader
from hermes_es.store.transaction import Transaction
from projections import ledger
from projections import schedule as view
from projections.schedule import JOBS

_MOST_PREVIEWED = 10_000


class JobReport(Report):
    id: str
    name: str
    schedule: str
    reading: str
    """How the schedule was understood."""
    tz: str
    state: str
    """scheduled, paused, held (mirrored from Hermes), completed, error or removed."""
    next_run_at: datetime | None
    last_status: str | None
    last_run_at: datetime | None
    last_run_id: str | None
    overdue: bool
    ahead: bool
    """A wrong clock has pushed it into the future. `resume` re-anchors it."""
    owed: int
    """Slots that wait their turn: retries, backfill, catch-up and overlap."""
    fired: int
    repeat: int | None
    catch_up: str
    overlap: str
    retries: int
    retry_delay: float
    idle_timeout: float | None
    max_runtime: float | None
    prompt: str
    command: str
    skills: tuple[str, ...]
    script: str
    no_agent: bool
    workdir: str
    context_from: tuple[str, ...]
    model: str
    deliver: tuple[str, ...]
    failure_deliver: tuple[str, ...]
    origin: Address | None
    extra: dict[str, Any]
    created_at: datetime
    position: int


class SkipReport(Report):
    job_id: str
    job_name: str
    reason: str
    first: datetime
    last: datetime
    count: int
    recorded_at: datetime
    position: int


class Preview(Report):
    reading: str
    tz: str
    times: list[datetime]


def is_overdue(db: Reader, job: Job) -> bool:
    late = slots.is_due(job, db.now - micros(db.settings.scheduler.overdue_seconds))
    return late and job.status == "scheduled" and not view.all_paused(db)


def job_reports(db: Reader, jobs: Sequence[Job]) -> list[JobReport]:
    last = ledger.last_finished(db, [job.id for job in jobs])
    return [_report(db, job, last.get(job.id)) for job in jobs]


def job_report(db: Reader, job: Job) -> JobReport:
    return job_reports(db, [job])[0]


def _report(db: Reader, job: Job, last: Run | None) -> JobReport:
    return JobReport(
        **job.policy.__dict__,
        **{**job.task.__dict__, "id": job.ref, "name": job.name},
        schedule=job.schedule.text,
        reading=job.schedule.reading,
        tz=job.schedule.tz,
        state=job.status,
        next_run_at=when(job.next_at),
        last_status=last.status if last else None,
        last_run_at=when(last.finished_at) if last else None,
        last_run_id=last.id if last else None,
        overdue=is_overdue(db, job),
        ahead=slots.is_ahead(job, db.now),
        owed=len(job.owed),
        fired=job.fired,
        created_at=when(job.created_at),
        position=job.opened,
    )


def _in_its_zone(path: Path, settings: Settings) -> Settings:
    """Hermes keeps the zone of `cron/jobs.json` in the settings one folder up."""
    folder = path.absolute().parent
    if folder.name != "cron" or not (folder.parent / "config.yaml").is_file():
        return settings
    from hermes_es.adapters.hermes_home.config import named_zone
    from hermes_es.adapters.hermes_home.files import Source

    with closing(Source(folder.parent, settings.limits.jobs_file_bytes)) as source:
        named = named_zone(source)
    return Settings.model_construct(timezone=str(named).strip(), limits=settings.limits) if named else settings


class Jobs(Calls[Mode]):
    """A job is named by its id or its name."""

    @command
    def add(self, tx: Transaction, /, id: str | None = None, *, schedule: str, **fields: Any) -> JobReport:
        """The id is also the name, unless `name` is given. Without one, an id is made. `JobSpec` has the fields."""
        return job_report(tx, jobs.create(tx, validated(JobSpec, {**fields, "id": id or "", "schedule": schedule})))

    @command
    def edit(self, tx: Transaction, job: str, /, **changes: Any) -> JobReport:
        return job_report(tx, jobs.edit(tx, view.find(tx, job), changes))

    @command
    def pause(self, tx: Transaction, job: str, reason: str = "") -> JobReport:
        id = view.find(tx, job).id
        tx.decide(JOBS, id, slots.pause, reason)
        return job_report(tx, tx.need(JOBS, id))

    @command
    def resume(self, tx: Transaction, job: str) -> JobReport:
        return job_report(tx, jobs.resume(tx, view.find(tx, job)))

    @command
    def remove(self, tx: Transaction, job: str) -> JobReport:
        """Its history stays."""
        id = view.find(tx, job).id
        tx.decide(JOBS, id, slots.remove, tx.now)
        return job_report(tx, tx.need(JOBS, id))

    @command
    def pause_all(self, tx: Transaction, reason: str = "") -> None:
        jobs.pause_all(tx, reason)

    @command
    def resume_all(self, tx: Transaction) -> None:
        jobs.resume_all(tx)

    @command
    def backfill(
        self, tx: Transaction, job: str, first: str | datetime, last: str | datetime
    ) -> builtins.list[datetime]:
        """Have the scheduler run the past slots in this range, both ends included, that have no run."""
        return [utc(slot) for slot in jobs.backfill(tx, view.find(tx, job), tx.time(first), tx.time(last))]

    @procedure
    def load(self, path: str | os.PathLike[str]) -> dict[str, int]:
        """Apply a `jobs.json`, whole or not at all. Returns how many jobs were created, updated and unchanged."""
        from hermes_es.adapters.jobsfile import read_jobs_file

        with uncollected():
            entries = read_jobs_file(Path(path), _in_its_zone(Path(path), self._wiring.settings))
            by_digest = {entry.digest(): entry for entry in entries}  # here, and not under the write lock
            try:
                return self._execute(lambda tx: jobs.load(tx, by_digest))
            except Invalid as error:
                raise type(error)(f"{path}: {error}") from None

    @query
    def export(self, db: Reader, *, at: Point = None) -> dict[str, Any]:
        """All jobs as a `jobs.json` in Hermes's shape, which `load` takes back."""
        from hermes_es.api.hermes_shape import hermes_jobs

        db = db.at(at)
        with uncollected():
            return {"jobs": hermes_jobs(db, view.jobs(db)), "updated_at": utc(db.now).isoformat()}

    @query
    def get(self, db: Reader, job: str, *, at: Point = None) -> JobReport:
        db = db.at(at)
        return job_report(db, view.find(db, job, removed=True))

    @query
    def list(
        self, db: Reader, *, removed: bool = False, after: int | None = None, limit: int | None = None, at: Point = None
    ) -> builtins.list[JobReport]:
        """Oldest first."""
        db = db.at(at)
        with uncollected():
            return job_reports(db, view.jobs(db, removed=removed, after=after, limit=limit))

    @query
    def skips(
        self,
        db: Reader,
        job: str | None = None,
        *,
        before: int | None = None,
        limit: int | None = None,
        at: Point = None,
    ) -> builtins.list[SkipReport]:
        """Slots that did not run, newest first."""
        db = db.at(at)
        skips = view.skips(db, None if job is None else view.find(db, job, removed=True).id, before, limit)
        owners = {id: db.need(JOBS, id) for id in {skip.job for skip in skips}}
        return [
            SkipReport(
                job_id=owners[skip.job].ref,
                job_name=owners[skip.job].name,
                reason=skip.reason,
                first=when(skip.first_slot),
                last=when(skip.last_slot),
                count=skip.slots,
                recorded_at=when(skip.recorded_at),
                position=skip.opened,
            )
            for skip in skips
        ]

    @query
    def upcoming(self, db: Reader, job: str, count: int = 5, *, at: Point = None) -> builtins.list[datetime]:
        """A job's next slots."""
        found = view.find(db.at(at), job, removed=True)
        left = slots.runs_left(found)
        count = min(count, _MOST_PREVIEWED, count if left is None else left)
        return [utc(slot) for slot in found.schedule.upcoming(found.next_at, count)]

    @query
    def preview(
        self, db: Reader, schedule: str, *, tz: str | None = None, start: str | None = None, count: int = 5
    ) -> Preview:
        """How a schedule is read, and its first times after `start` or now."""
        if not 0 <= count <= _MOST_PREVIEWED:
            raise Invalid(f"count: it must be between 0 and {_MOST_PREVIEWED}")
        tz = tz or db.settings.tz
        now = db.now if start is None else read_time(start, db.now, tz)
        read = read_schedule(schedule, tz, now)
        return Preview(reading=read.reading, tz=tz, times=[utc(slot) for slot in read.upcoming(read.first(now), count)])
