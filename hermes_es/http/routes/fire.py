"""`POST /api/cron/fire`: a Chronos timer's callback. Its JWT stands in place of the token."""

from datetime import UTC

import orjson
from fastapi import Request, Response
from pydantic import BaseModel, Field

from hermes_es.domain.errors import Invalid, validated
from hermes_es.domain.times import read_timestamp
from hermes_es.http.access import bearer
from hermes_es.http.params import Here, area
from hermes_es.http.problems import Problem, draining

router = area("chronos", prefix="")
PATH = "/api/cron/fire"
_TRY_AGAIN = {
    "early": (425, "that slot is not due yet by this host's clock"),
    "no_room": (503, "there is no room for another run (scheduler.max_parallel)"),
}


class Fire(BaseModel):
    job_id: str = Field(min_length=1)
    fire_at: str | None = None


class FireAnswer(BaseModel):
    status: str = Field(description="accepted, duplicate, skipped, stale, paused, gone or awake.")
    job_id: str
    run_id: str | None


@router.post(
    PATH,
    responses={202: {"model": FireAnswer, "description": "A run was claimed"}},
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": Fire.model_json_schema()}}}},
)
async def take_fire(site: Here, request: Request, response: Response) -> FireAnswer:
    """The slot is claimed before the answer. Whatever is not 2xx should be sent again."""
    if site.chronos is None or not await site.chronos.accepts(bearer(request)):
        raise Problem(401, "invalid_fire_token", "invalid fire token", {"WWW-Authenticate": "Bearer"})
    fire = _read(await request.body())
    fire_at = read_timestamp(fire.fire_at, UTC) if fire.fire_at else None
    async with site.until_closed():
        await site.service.recovered.wait()  # or a run of the last life would count as an overlap
    if site.service.is_draining or not site.service.recovered.is_set():
        raise draining()
    status, run = await site.chronos.fire(fire.job_id, fire_at)
    if status in _TRY_AGAIN:
        code, detail = _TRY_AGAIN[status]
        raise Problem(code, status, detail)
    response.status_code = 202 if status == "accepted" else 200
    return FireAnswer(status=status, job_id=fire.job_id, run_id=run)


def _read(body: bytes) -> Fire:
    try:
        given = orjson.loads(body)
    except orjson.JSONDecodeError:
        given = None
    if not isinstance(given, dict) or not given.get("job_id"):
        raise Invalid("missing job_id")
    return validated(Fire, given)
