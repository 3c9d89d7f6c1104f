"""The timer's half: `hermes-es chronos serve`."""

import asyncio
import signal
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import FastAPI, Request
from pydantic import BaseModel, Field
from starlette.requests import HTTPConnection

from hermes_es.adapters.chronos import Callbacks, new_signing_key
from hermes_es.api import working
from hermes_es.api.wiring import Wiring
from hermes_es.commands import timers as commands
from hermes_es.domain.address import Label
from hermes_es.domain.errors import Invalid
from hermes_es.http import systemd
from hermes_es.http.access import Bearers, Caller, bearer
from hermes_es.http.guard import guarded_app
from hermes_es.http.listener import Server, address, listen
from hermes_es.http.params import area
from hermes_es.http.tokens import kept_secret
from hermes_es.runtime.timers import Timekeeper
from hermes_es.store.feed import Feed
from projections import timers

_KEY_FILE = "chronos-key.pem"
_JWKS_PATH = "/.well-known/jwks.json"
_REQUEST_BYTES = 16 * 1024


class Cancel(BaseModel):
    job_id: Annotated[Label, Field(min_length=1)]


class Provision(Cancel):
    """`dedup_key` is taken and not needed: it only repeats the job and the time."""

    fire_at: str = Field(max_length=64, examples=["2030-01-01T09:00:00+01:00"])
    agent_callback_url: str


async def serve(wiring: Wiring, port: int | None, say: Callable[[str], None]) -> None:
    settings = wiring.settings.chronos.timer
    if not settings.agents:
        raise Invalid("no agent is registered: give [chronos.timer.agents.NAME] a `token` and `callback_urls`")
    agents = Bearers({Caller(name): agent.token.get_secret_value() for name, agent in settings.agents.items()})
    with listen(settings.host, settings.port if port is None else port) as listener:
        url = settings.url or address(listener)
        callbacks = Callbacks(kept_secret(wiring.home / _KEY_FILE, new_signing_key), url)
        async with working.node(wiring, "library") as context:  # it takes no job's work, so it never joins as a node
            context.feed.actor = "timer"
            keeping = asyncio.create_task(Timekeeper(context, callbacks).run())
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, keeping.cancel)
            async with Server(_make_app(context.feed, agents, callbacks.jwks)).serving(listener):
                say(f"The Chronos timer of {wiring.home} is on {address(listener)}")
                say(f'Agents set portal_url = "{url}" and nas_jwks_url = "{url.rstrip("/")}{_JWKS_PATH}".')
                systemd.notify("READY=1")
                await asyncio.wait([keeping])
            if not keeping.cancelled():
                keeping.result()


def _make_app(feed: Feed, agents: Bearers, jwks: dict[str, Any]) -> FastAPI:
    def admit(request: HTTPConnection) -> Caller | None:
        return agents.holder(bearer(request)) if request.scope["path"].startswith("/api/") else None

    router = area("timer", prefix="")

    @router.get("/healthz")
    async def healthz() -> dict[str, bool]:
        return {"ok": True}

    @router.get(_JWKS_PATH)
    async def get_keys() -> dict[str, Any]:
        return jwks

    @router.post("/api/agent-cron/provision")
    async def provision(request: Request, body: Provision) -> dict[str, str]:
        """The answer comes once the timer is on disk."""
        agent = request.user.name
        timer = await feed.submit(
            lambda tx: commands.provision(tx, agent, body.job_id, body.fire_at, body.agent_callback_url), agent
        )
        return {"schedule_id": timer.schedule_id}

    @router.post("/api/agent-cron/cancel")
    async def cancel(request: Request, body: Cancel) -> dict[str, bool]:
        await feed.submit(lambda tx: commands.cancel(tx, request.user.name, body.job_id), request.user.name)
        return {"ok": True}

    @router.get("/api/agent-cron/list")
    def list_armed(request: Request) -> dict[str, list[dict[str, str]]]:
        with feed.store.read() as db:
            armed = timers.armed(db, request.user.name)
        return {
            "armed": [{"job_id": row.job_id, "fire_at": row.fire_at, "schedule_id": row.schedule_id} for row in armed]
        }

    app = guarded_app(admit, _REQUEST_BYTES, title="hermes-es chronos")
    app.include_router(router)
    return app
