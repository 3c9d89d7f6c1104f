"""What every request passes before anything parses it: who is calling, and how large it is."""

from collections.abc import Callable, Coroutine
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hermes_es.http import problems
from hermes_es.http.access import Caller
from hermes_es.http.problems import Problem

Admit = Callable[[HTTPConnection], Caller | None]
"""Names the caller, or gives None for an open route, or raises a `Problem`."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def guarded_app(admit: Admit, request_bytes: int, **options: Any) -> FastAPI:
    """FastAPI's own documentation pages are off, as they load scripts from other hosts."""
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, **options)
    app.add_middleware(Guard, admit=admit, request_bytes=request_bytes)
    problems.install(app)
    return app


class Guard:
    def __init__(self, app: ASGIApp, admit: Admit, request_bytes: int) -> None:
        self._app, self._admit, self._limit = app, admit, request_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            """A chunked body gives no length beforehand, so it is refused at the chunk that passes the limit."""
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check(received)
            return message

        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request, app = HTTPConnection(scope), self._app
        try:
            scope["user"] = self._admit(request)
            self._check(int(request.headers.get("content-length", 0)))
        except Problem as problem:
            app = problem.response()
        await app(scope, counted, hardened)

    def _check(self, size: int) -> None:
        if size > self._limit:
            detail = f"the request is over {self._limit} bytes (limits.message_bytes, or http.request_bytes)"
            raise Problem(413, "too_large", detail)


class _JsonRequest(Request):
    async def json(self) -> Any:
        return orjson.loads(await self.body())


class JsonRoute(APIRoute):
    """A body is JSON whatever it is labelled, as in Hermes. orjson refuses what cannot be stored: NaN, half a pair."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(_JsonRequest(request.scope, request.receive))

        return handler
