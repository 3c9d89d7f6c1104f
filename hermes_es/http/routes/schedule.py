"""The schedule in hermes-es's own shapes: jobs as `cron list --json` has them, skips, previews, the global pause."""

from datetime import datetime
from typing import Annotated

from fastapi import Query

from hermes_es.api.jobs import JobReport, Preview, SkipReport
from hermes_es.http.params import After, At, Before, Es, Limit, Name, Page, Write, area
from hermes_es.http.routes.jobs import Reason
from hermes_es.http.writes import OK

router = area("schedule")


@router.get("/schedule")
async def list_schedule(
    es: Es, page: Page, removed: bool = False, after: After = None, at: At = None
) -> list[JobReport]:
    """Every job, oldest first."""
    return page.cut(await es.jobs.list(removed=removed, after=after, limit=page.limit, at=at), "after")


@router.get("/schedule/{job:path}")
async def get_schedule(es: Es, job: str, at: At = None) -> JobReport:
    return await es.jobs.get(job, at=at)


@router.get("/upcoming")
async def list_upcoming(es: Es, job: str, count: Limit = 5, at: At = None) -> list[datetime]:
    """A job's next slots."""
    return await es.jobs.upcoming(job, count, at=at)


@router.get("/preview")
async def preview_schedule(
    es: Es,
    schedule: Annotated[str, Query(examples=["weekdays at 9am"])],
    tz: str | None = None,
    start: Annotated[str | None, Query(alias="from")] = None,
    count: Limit = 5,
) -> Preview:
    """How a schedule would be read, and its first times."""
    return await es.jobs.preview(schedule, tz=tz, start=start, count=count)


@router.get("/skips")
async def list_skips(es: Es, page: Page, job: Name = None, before: Before = None, at: At = None) -> list[SkipReport]:
    """Slots that did not run, newest first."""
    return page.cut(await es.jobs.skips(job, before=before, limit=page.limit, at=at), "before")


@router.post("/scheduler/pause")
async def pause_scheduler(write: Write, body: Reason | None = None) -> dict[str, bool]:
    """No slot of any job is claimed, on any path, until it is resumed."""
    return await write(lambda es: es.jobs.pause_all(body.reason if body else ""), OK)


@router.post("/scheduler/resume")
async def resume_scheduler(write: Write) -> dict[str, bool]:
    return await write(lambda es: es.jobs.resume_all(), OK)
