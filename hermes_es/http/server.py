"""The service with its HTTP server, from binding the port to the clean stop."""

import asyncio
import signal
import sys
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from hermes_es.api import working
from hermes_es.api.wiring import Wiring
from hermes_es.http import systemd
from hermes_es.http.access import Access
from hermes_es.http.app import make_app
from hermes_es.http.listener import Server, address, listen
from hermes_es.http.site import Site
from hermes_es.http.tokens import own_token
from hermes_es.runtime import inlets
from hermes_es.runtime.service import Service


async def serve(wiring: Wiring, port: int | None, say: Callable[[str], None]) -> bool:
    """Returns whether a restart was asked for."""
    http, token = wiring.settings.http, own_token(wiring.home)
    access = Access(token, http.tokens)
    with listen(http.host, http.port if port is None else port) as listener:
        async with working.node(wiring, "serve") as context:
            service = Service(context)
            site = Site(wiring, service)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                stop = partial(_stop, service, restart=number == signal.SIGUSR1)
                asyncio.get_running_loop().add_signal_handler(number, stop)
            async with Server(make_app(site, access)).serving(listener):
                say(f"hermes-es is serving {wiring.home} on {address(listener)}")
                # What is not a terminal is probably a log, and logs are read by more people than the token is for.
                shown = quote(token) if sys.stdout.isatty() else f"TOKEN (the token is in {wiring.home / 'token'})"
                say(f"Console: {address(listener)}/?token={shown}")
                helpers = [asyncio.create_task(inlets.listen(context)), asyncio.create_task(systemd.report(service))]
                try:
                    await service.run()
                finally:
                    for task in helpers:
                        task.cancel()
                    site.close()
    return service.restart


def _stop(service: Service, *, restart: bool) -> None:
    systemd.notify("RELOADING=1" if restart else "STOPPING=1")
    service.stop(restart=restart)
