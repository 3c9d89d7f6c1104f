"""`/api/jobs`: Hermes's routes and shapes."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from difflib import get_close_matches
from itertools import islice
from typing import Annotated, Any, NamedTuple

from fastapi import Query, Request, Response
from pydantic import ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import to_json

from hermes_es.api.calls import Blocking
from hermes_es.api.connection import Api
from hermes_es.api.hermes_shape import Json, is_enabled, served_jobs
from hermes_es.api.jobs import JobReport
from hermes_es.api.runs import RunReport, run_report
from hermes_es.domain.address import Address
from hermes_es.domain.errors import Invalid
from hermes_es.domain.job import Job
from hermes_es.domain.jobspec import Policy, Task
from hermes_es.domain.times import utc
from hermes_es.http.params import LAST_POSITION, MOST_ROWS, After, At, Body, Here, Paging, Write, area
from hermes_es.http.problems import draining
from hermes_es.http.writes import OK, Answer, row_answer
from hermes_es.store.reader import Reader
from projections import schedule
from projections.ledger import RUNS
from projections.schedule import JOBS

router = area("jobs")
_ORIGIN = Address(platform="api_server", chat_id="api")
_ALIASES = {"skill": "skills", "timezone": "tz"}


class JobChanges(Task, Policy):
    """A null clears a field. As in Hermes, other keys are dropped; but one that is nearly a known key is refused."""

    model_config = ConfigDict(extra="ignore", defer_build=False)
    extra: SkipJsonSchema[Json] = Field(default_factory=dict, exclude=True)
    schedule: str = ""
    tz: str | None = None
    enabled: bool = Field(True, exclude=True)
    paused: bool = Field(False, exclude=True)
    paused_reason: str = Field("", exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _as_hermes_clients_send_it(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = cls.model_fields
        for key in list(given.keys() - {*known, *_ALIASES, "paused_at"})[:100]:
            for match in get_close_matches(key[:100].lower(), known, 1, 0.8):
                raise ValueError(f"{key[:100]} is an unknown key; did you mean {match}?")
        given = {**{name: given[alias] for alias, name in _ALIASES.items() if alias in given}, **given}
        if isinstance(given.get("repeat"), dict):
            given["repeat"] = given["repeat"].get("times")
        return {
            key: known[key].get_default(call_default_factory=True) if value is None and key in known else value
            for key, value in given.items()
        }

    def then_switch(self, es: Api[Blocking], job: JobReport) -> JobReport:
        if not {"enabled", "paused"} & self.model_fields_set:
            return job
        if self.paused or not self.enabled:
            return job if job.state == "completed" else es.jobs.pause(job.id, self.paused_reason)
        return es.jobs.resume(job.id) if job.state == "paused" else job


class NewJob(JobChanges):
    """It needs a `name` or an `id`, and a `prompt`, `skills`, a `script` or a `command`."""

    schedule: str = Field(examples=["0 9 * * 1-5"])


class Reason(Body):
    reason: str = ""


class Span(Body):
    first: str = Field(alias="from", examples=["2h ago"])
    last: str = Field(alias="to", examples=["now"])


class _Listed(NamedTuple):
    position: int
    json: bytes


def _listed(db: Reader, include_disabled: bool, after: int | None, batch: int) -> Iterator[_Listed]:
    """Each job is encoded at once, and off the event loop. As objects, 100,000 of them take half a gigabyte."""
    while jobs := schedule.jobs(db, after=after, limit=batch):
        for job in served_jobs(db, [job for job in jobs if include_disabled or is_enabled(job)]):
            yield _Listed(job["position"], to_json(job))
        after, batch = jobs[-1].opened, min(2 * batch, MOST_ROWS)


def _shown(db: Reader, job: Job) -> Json:
    return {"job": served_jobs(db, [job])[0]}


def _triggered(db: Reader, id: str) -> Json:
    run = db.need(RUNS, id)
    return {**_shown(db, db.need(JOBS, run.job)), "run": run_report(db, run)}


_JOB = row_answer(JOBS, _shown)
_TRIGGERED = Answer(lambda db, run: {"id": run.id}, _triggered)
_SLOTS = Answer(
    lambda db, times: {"slots": [db.time(time) for time in times]}, lambda db, slots: [utc(slot) for slot in slots]
)


@router.get("/jobs", response_model=Json)
async def list_jobs(
    site: Here,
    request: Request,
    response: Response,
    include_disabled: bool = False,
    after: After = None,
    limit: Annotated[int | None, Query(ge=1, le=MOST_ROWS)] = None,
    at: At = None,
) -> Response:
    """`{"jobs": [...]}`, oldest first. Hermes's clients do not page, so without `limit` it is all of them."""
    page = Paging(request, response, limit or LAST_POSITION)

    def read() -> bytes:
        with site.wiring.store.read() as now:
            listed = _listed(now.at(at), include_disabled, after, min(page.limit, MOST_ROWS))
            rows = page.cut(list(islice(listed, page.limit)), "after")
        return b'{"jobs":[%b]}' % b",".join(row.json for row in rows)

    return Response(await asyncio.to_thread(read), headers=response.headers, media_type="application/json")


@router.post("/jobs")
async def create_job(write: Write, body: NewJob) -> Json:
    if not (body.name.strip() or body.id):
        raise Invalid("name: a job needs a name, or an id")
    fields: Json = {"origin": _ORIGIN, **body.model_dump(exclude_unset=True)}
    return await write(lambda es: body.then_switch(es, es.jobs.add(**fields)), _JOB)


@router.get("/jobs/{job:path}")
async def get_job(site: Here, job: str, at: At = None) -> Json:
    def read() -> Json:
        with site.wiring.store.read() as now:
            db = now.at(at)
            return _shown(db, schedule.find(db, job))

    return await asyncio.to_thread(read)


@router.patch("/jobs/{job:path}")
async def edit_job(write: Write, job: str, body: JobChanges) -> Json:
    if not body.model_fields_set - {"extra"}:
        raise Invalid("the request holds no field that can be changed")
    return await write(lambda es: body.then_switch(es, es.jobs.edit(job, **body.model_dump(exclude_unset=True))), _JOB)


@router.delete("/jobs/{job:path}")
async def remove_job(write: Write, job: str) -> dict[str, bool]:
    """Its history stays."""
    return await write(lambda es: es.jobs.remove(job), OK)


@router.post("/jobs/{job:path}/pause")
async def pause_job(write: Write, job: str, body: Reason | None = None) -> Json:
    return await write(lambda es: es.jobs.pause(job, body.reason if body else ""), _JOB)


@router.post("/jobs/{job:path}/resume")
async def resume_job(write: Write, job: str) -> Json:
    return await write(lambda es: es.jobs.resume(job), _JOB)


@router.post("/jobs/{job:path}/run")
async def run_job(write: Write, job: str) -> Json:
    """Run it now: `{"job": ..., "run": ...}`. This takes no slot and unpauses nothing."""

    def trigger(es: Api[Blocking]) -> RunReport:
        if run := es.runs.trigger(job):
            return run
        raise draining()

    return await write(trigger, _TRIGGERED)


@router.post("/jobs/{job:path}/backfill")
async def backfill_job(write: Write, job: str, body: Span) -> list[datetime]:
    """Run the past slots in a range that have no run. The answer is those slots."""
    return await write(lambda es: es.jobs.backfill(job, body.first, body.last), _SLOTS)
