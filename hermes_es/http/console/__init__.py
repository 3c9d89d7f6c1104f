"""The console."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse

from hermes_es.http.access import Access

# Writes by cookie must send the stored key in the header X-Hermes-Console; `access.py` says why.
_PAGE = """<!doctype html>
<title>hermes-es</title>
<p>You are signed in. <a href="/api/status">Status</a> <a href="/openapi.json">OpenAPI</a>
<script>
if (location.hash.startsWith("#key=")) {
  localStorage.setItem("hermes-es-key", location.hash.slice("#key=".length));
  history.replaceState(null, "", "/");
}
</script>
"""


def install(app: FastAPI, access: Access) -> None:
    """Only `/api/` and `/metrics` are guarded beforehand: a page that shows anything calls `access.caller` itself."""

    @app.get("/", include_in_schema=False)
    async def home(request: Request, token: str | None = None) -> Response:
        if token is not None:
            return access.exchange(request, token)
        access.caller(request)
        return HTMLResponse(_PAGE)
