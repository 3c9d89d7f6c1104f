"""`/api/console`: what the pages need beyond the public routes. It changes with them, so it is not in the spec."""

from typing import Annotated

from fastapi import Depends, Query, Request

from hermes_es.api.awaited import AwaitedDoor
from hermes_es.api.calls import Awaited
from hermes_es.api.console import Console, Instant, JobRow, Page, Trouble
from hermes_es.api.sessions import SessionReport
from hermes_es.history.timeline import Timeline
from hermes_es.http.params import At, Here, area

router = area("console", prefix="/api/console")
Text = Annotated[str, Query(max_length=1000, pattern=r"^[^\x00]*$")]
Number = Annotated[int, Query(ge=0, le=10**9)]


async def _console(site: Here, request: Request) -> Console[Awaited]:
    return Console(site.wiring, AwaitedDoor(site.feed, request.user.name))


Ask = Annotated[Console[Awaited], Depends(_console)]


@router.get("/instant")
async def instant(ask: Ask, at: At = None) -> Instant:
    return await ask.instant(at=at)


@router.get("/trouble")
async def trouble(ask: Ask, at: At = None) -> Trouble:
    return await ask.trouble(at=at)


@router.get("/jobs")
async def jobs(ask: Ask, q: Text = "", page: Number = 0, at: At = None) -> Page[JobRow]:
    return await ask.jobs(q, page, at=at)


@router.get("/sessions")
async def sessions(ask: Ask, q: Text = "", page: Number = 0, at: At = None) -> Page[SessionReport]:
    return await ask.sessions(q, page, at=at)


@router.get("/timeline")
async def timeline(ask: Ask, start: Text, end: Text, q: Text = "", page: Number = 0, at: At = None) -> Timeline:
    return await ask.timeline(start, end, q, page, at=at)
