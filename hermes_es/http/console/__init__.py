"""The console: static files that hold no data, and fetch all that they show from `/api/`."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from hermes_es.http.access import Access
from hermes_es.http.console import routes
from hermes_es.http.problems import Problem

_STATIC = Path(__file__).with_name("static")
_POLICY = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
}


def install(app: FastAPI, access: Access) -> None:
    shell = (_STATIC / "index.html").read_text("utf-8")
    app.include_router(routes.router, include_in_schema=False)
    app.mount("/console", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def home(request: Request, token: str | None = None) -> Response:
        """A browser that is refused gets the empty shell too. That asks for the token, unless the cookie was only
        withheld because the link was on another site."""
        try:
            if token is not None:
                return access.exchange(request, token)
            access.caller(request)
        except Problem as problem:
            if "text/html" not in request.headers.get("accept", ""):
                raise
            return HTMLResponse(shell, problem.status_code, {**_POLICY, **(problem.headers or {})})
        return HTMLResponse(shell, headers=_POLICY)
