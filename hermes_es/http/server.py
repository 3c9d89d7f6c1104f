"""The service with its HTTP server, from binding the port to the clean stop."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

from hermes_es.api import working
from hermes_es.api.wiring import Wiring
from hermes_es.domain.errors import Invalid
from hermes_es.http import systemd
from hermes_es.http.access import Access
from hermes_es.http.app import make_app
from hermes_es.http.idle import stop_when_idle
from hermes_es.http.listener import Server, address, listen
from hermes_es.http.site import Site
from hermes_es.http.tokens import own_token
from hermes_es.runtime import inlets
from hermes_es.runtime.context import Context
from hermes_es.runtime.gateway import Gateway
from hermes_es.runtime.service import Service
from hermes_es.settings.http import Chronos


async def serve(wiring: Wiring, port: int | None, say: Callable[[str], None], *, exit_when_idle: bool = False) -> bool:
    """Returns whether a restart was asked for."""
    http, token = wiring.settings.http, own_token(wiring.home)
    access, notes = Access(token, http.tokens), _on_chronos(wiring.settings.chronos, exit_when_idle)
    with listen(http.host, http.port if port is None else port) as listener:
        async with working.node(wiring, "serve") as context:
            site = _site(wiring, context)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                stop = partial(_stop, site.service, restart=number == signal.SIGUSR1)
                asyncio.get_running_loop().add_signal_handler(number, stop)
            server, url = Server(make_app(site, access)), address(listener)
            async with server.serving(listener):
                # What is not a terminal is probably a log, and logs are read by more people than the token is for.
                shown = quote(token) if sys.stdout.isatty() else f"TOKEN (the token is in {wiring.home / 'token'})"
                for line in (f"hermes-es is serving {wiring.home} on {url}", f"Console: {url}/?token={shown}", *notes):
                    say(line)
                await _run(site, [stop_when_idle(site, server)] if exit_when_idle else [])
            if site.chronos:
                await site.chronos.leave()
    return site.service.restart


def _on_chronos(chronos: Chronos, exit_when_idle: bool) -> list[str]:
    """What to say of how jobs are fired. It refuses to arm timers whose fires would all be turned away."""
    if chronos.arms_timers:
        return [f"Chronos is on: the timer at {chronos.portal_url} fires the jobs."]
    if chronos.callback_url and chronos.token and not chronos.takes_fires:
        raise Invalid(f"Chronos needs {chronos.lacks('expected_audience', 'nas_jwks_url')}, or every fire is refused")
    notes = []
    if chronos.model_fields_set - {"timer"}:
        lacking = chronos.lacks("portal_url", "callback_url", "token")
        notes.append(f"Chronos is off for lack of {lacking}; falling back to the built-in ticker.")
    if exit_when_idle:
        notes.append("Without Chronos nothing would wake it, so it does not exit while a job is scheduled.")
    return notes


def _site(wiring: Wiring, context: Context) -> Site:
    if not wiring.settings.chronos.takes_fires:
        return Site(wiring, Service(context))
    from hermes_es.http.chronos.agent import Agent  # with it come httpx and cryptography

    agent = Agent(context)
    return Site(wiring, Service(context, [agent.scheduler, Gateway(context)]), agent)


async def _run(site: Site, extras: Sequence[Coroutine[Any, Any, None]]) -> None:
    """Run the service and what goes with it. A bug in any of them stops the whole, as nothing may die unnoticed."""
    service, reconciler = site.service, site.chronos and site.chronos.reconciler
    beside = [inlets.listen(service.context), systemd.report(service), *extras]
    tasks = [asyncio.create_task(body) for body in (*beside, *([reconciler.run(site.feed)] if reconciler else []))]

    def stop_if_failed(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            _stop(service, restart=False)

    for task in tasks:
        task.add_done_callback(stop_if_failed)
    try:
        await service.run()
    finally:
        site.close()
        for task in tasks:
            task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(result, Exception):
            raise result


def _stop(service: Service, *, restart: bool) -> None:
    systemd.notify("RELOADING=1" if restart else "STOPPING=1")
    service.stop(restart=restart)
