"""The service with its HTTP server, from binding the port to the clean stop."""

import asyncio
import resource
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import uvicorn

from hermes_es.api import working
from hermes_es.api.wiring import Wiring
from hermes_es.domain.errors import Refused
from hermes_es.http.app import make_app
from hermes_es.http.tokens import own_token
from hermes_es.runtime import inlets
from hermes_es.runtime.service import Service

_OPEN_FILES = 8192


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the service decides when to stop


async def serve(wiring: Wiring, port: int | None, say: Callable[[str], None]) -> bool:
    """Returns whether a restart was asked for."""
    _allow_open_files()
    http = wiring.settings.http
    with _listen(http.host, http.port if port is None else port) as listener:
        async with working.node(wiring, "serve") as context:
            service, loop = Service(context), asyncio.get_running_loop()
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                loop.add_signal_handler(number, partial(service.stop, restart=number == signal.SIGUSR1))
            app = make_app(wiring, service, own_token(wiring.home))
            server = _Server(
                uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=1)
            )
            serving = asyncio.create_task(server.serve([listener]))
            say(f"hermes-es is serving {wiring.home} on http://{http.host}:{listener.getsockname()[1]}")
            listening = asyncio.create_task(inlets.listen(context))
            try:
                await service.run()
            finally:
                listening.cancel()
                server.should_exit = True
                await serving
    return service.restart


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise Refused(
            f"cannot listen on {host}:{port}: {error.strerror}. Is it serving already? Or try --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_open_files() -> None:
    """Each running job, turn and waiting client takes a few."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard), hard))
