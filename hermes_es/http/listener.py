"""Listening, and serving an application for as long as a block runs."""

import asyncio
import resource
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from hermes_es.domain.errors import Refused
from hermes_es.http import systemd

_OPEN_FILES = 8192
_LAST_ANSWERS_SECONDS = 0.5


def listen(host: str, port: int) -> socket.socket:
    """The socket that systemd passed, or else a new one."""
    _allow_open_files()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = systemd.passed_socket() or socket.create_server((host, port), family=family, backlog=2048)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except OSError as error:
        raise Refused(
            f"cannot listen on {host}:{port}: {error.strerror}. Is it serving already? Or try --port"
        ) from None
    return listener


def address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """uvicorn, without its signal handlers and its ten looks a second at whether to stop."""

    def __init__(self, app: ASGIApp) -> None:
        options = uvicorn.Config(
            app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=5
        )
        super().__init__(options)
        self._stopping = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self._stopping.wait()

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        task = asyncio.create_task(self.serve([listener]))
        try:
            yield
        finally:
            self._stopping.set()
            await asyncio.wait([task], timeout=_LAST_ANSWERS_SECONDS)
            for connection in list(self.server_state.connections):  # clients that have stopped reading, or sending
                connection.transport.abort()
            await task


def _allow_open_files() -> None:
    """Each running job, turn and waiting client takes a few."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard), hard))
