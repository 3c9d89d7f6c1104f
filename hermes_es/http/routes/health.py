"""Whether the service is well, and what restarts have left behind."""

import asyncio

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from hermes_es.api.recovery import Health, NodeReport
from hermes_es.api.sessions import SessionReport
from hermes_es.http.params import After, At, Before, Es, Here, Name, Page, area
from hermes_es.http.problems import Problem

router = area("health", prefix="")


@router.api_route("/healthz", methods=["HEAD"], include_in_schema=False)
@router.get("/healthz", openapi_extra={"security": []})
async def healthz() -> dict[str, bool]:
    """The process answers."""
    return {"ok": True}


@router.api_route("/readyz", methods=["HEAD"], include_in_schema=False)
@router.get("/readyz", openapi_extra={"security": []})
async def readyz(site: Here) -> dict[str, bool]:
    """Recovery is over, and the scheduler is really ticking."""
    if not site.service.is_ready:
        cause = "the service is stopping" if site.service.is_draining else "the scheduler is not ticking"
        raise Problem(503, "not_ready", cause)
    return {"ready": True}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    text = await asyncio.to_thread(request.app.state.metrics.render)
    return Response(text, media_type="text/plain; version=0.0.4")


@router.get("/api/status")
async def get_status(es: Es, at: At = None) -> Health:
    """What `cron status` reports."""
    return await es.recovery.health(at=at)


@router.get("/api/whoami")
async def whoami(request: Request) -> dict[str, str | bool]:
    """The token's `name`, and whether it is `read_only`."""
    return dict(request.user._asdict())


@router.get("/api/recovery")
async def list_recovery(es: Es, page: Page, after: After = None, at: At = None) -> list[SessionReport]:
    """The sessions that are marked `resume_pending` or `suspended`."""
    return page.cut(await es.recovery.list(after=after, limit=page.limit, at=at), "after")


@router.get("/api/nodes")
async def list_nodes(es: Es, page: Page, role: Name = None, before: Before = None, at: At = None) -> list[NodeReport]:
    """Each life of a process that took work, newest first."""
    return page.cut(await es.recovery.nodes(role=role, before=before, limit=page.limit, at=at), "before")
