"""The service's HTTP application."""

from functools import cache, partial
from typing import Any

from fastapi import FastAPI
from starlette.requests import HTTPConnection

from hermes_es.http import console
from hermes_es.http.access import Access, Caller
from hermes_es.http.guard import guarded_app
from hermes_es.http.metrics import Metrics
from hermes_es.http.routes import deliveries, events, fire, health, history, jobs, messages, runs, schedule, sessions
from hermes_es.http.site import Site

_ENVELOPE_BYTES = 64 * 1024


def make_app(site: Site, access: Access) -> FastAPI:
    def admit(request: HTTPConnection) -> Caller | None:
        path = request.scope["path"]
        return access.caller(request) if path.startswith(("/api/", "/metrics")) and path != fire.PATH else None

    settings = site.wiring.settings
    app = guarded_app(
        admit,
        settings.http.request_bytes or settings.limits.message_bytes + _ENVELOPE_BYTES,
        title="hermes-es",
        summary="An event-sourced scheduler and chat gateway for AI agents.",
        description='A list that has more rows gives the address of its next page in a `Link: rel="next"` header.',
    )
    app.state.site, app.state.metrics = site, Metrics(site)
    for area in (health, messages, jobs, schedule, runs, sessions, deliveries, events, history, fire):
        app.include_router(area.router)
    console.install(app, access)
    app.openapi = cache(partial(_spec, app))  # type: ignore[method-assign]
    return app


def _spec(app: FastAPI) -> dict[str, Any]:
    """The guard stands before the routes, so they cannot tell FastAPI of it."""
    from importlib.metadata import version

    app.version = version("hermes-es")
    spec = FastAPI.openapi(app)
    spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return {**spec, "security": [{"token": []}]}
