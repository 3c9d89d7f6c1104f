"""The routes."""

import hmac
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse

from hermes_es.api.awaited import AwaitedDoor
from hermes_es.api.calls import Awaited
from hermes_es.api.connection import Api
from hermes_es.api.queue import MessageReport, Receipt
from hermes_es.api.wiring import Wiring
from hermes_es.domain.errors import HermesError, NotFound
from hermes_es.runtime.service import Service


def make_app(wiring: Wiring, service: Service, token: str) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None)
    es: Api[Awaited] = Api(wiring, AwaitedDoor(service.context.feed, "http"))

    async def authorise(authorization: Annotated[str, Header()] = "") -> None:
        if not hmac.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise HTTPException(401)

    @app.exception_handler(HermesError)
    async def refuse(request: Request, error: HermesError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, 404 if isinstance(error, NotFound) else 400)

    @app.get("/healthz")
    async def healthz() -> dict[str, bool]:
        return {"ok": True}

    @app.get("/readyz")
    async def readyz() -> JSONResponse:
        return JSONResponse({"ready": service.is_ready}, 200 if service.is_ready else 503)

    @app.post("/api/messages", status_code=202, dependencies=[Depends(authorise)])
    async def post_message(body: Annotated[dict[str, Any], Body()]) -> Receipt:
        return await es.queue.send(**body)

    @app.get("/api/messages/{id}", dependencies=[Depends(authorise)])
    async def get_message(id: str, wait: float = 0) -> MessageReport:
        return await es.queue.wait(id, timeout=wait)

    return app
