"""Errors as RFC 9457 problem details. Each also has `error`, which is what Hermes's clients read."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hermes_es.domain.errors import HermesError, Invalid, NotFound, QueueFull, Refused, StoreError, TooLarge

MEDIA_TYPE = "application/problem+json"
_RETRY = {"Retry-After": "1"}
_KINDS: dict[type[Exception], tuple[int, str]] = {
    TooLarge: (413, "too_large"),
    Invalid: (400, "invalid"),
    NotFound: (404, "not_found"),
    QueueFull: (429, "queue_full"),
    Refused: (409, "refused"),
    ClientDisconnect: (400, "invalid"),
    StoreError: (503, "store_unavailable"),
}
_NESTED = ("invalid_api_key", "gateway_draining")
"""The errors for which Hermes's `error` is an object."""
logger = logging.getLogger("hermes_es")


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    error: str | dict[str, str]


DOCUMENTED = {
    "description": "What went wrong",
    "content": {MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}},
}


class Problem(HTTPException):
    """A refusal that only HTTP knows."""

    def __init__(self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status, detail, headers)
        self.code = code

    def response(self) -> Response:
        nested = {"message": self.detail, "type": "invalid_request_error", "code": self.code}
        body = ProblemDetails(
            title=HTTPStatus(self.status_code).phrase,
            status=self.status_code,
            detail=self.detail,
            code=self.code,
            error=nested if self.code in _NESTED else self.detail,
        )
        headers = {**(_RETRY if self.status_code in (425, 429, 503) else {}), **(self.headers or {})}
        return Response(body.model_dump_json(), self.status_code, headers, MEDIA_TYPE)


def draining() -> Problem:
    return Problem(503, "gateway_draining", "the service is stopping or starting; try again")


def install(app: FastAPI) -> None:
    for kind in (HermesError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> Response:
    return _as_problem(error).response()


def _as_problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException):
        return Problem(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        return Problem(400, "invalid", "; ".join(map(_explain, error.errors()[:10])))
    if isinstance(error, StoreError):
        logger.error("%s", error)
    for kind, (status, code) in _KINDS.items():
        if isinstance(error, kind):
            return Problem(status, code, str(error))
    return Problem(500, "bug", "hermes-es has a bug; its log has the details")


def _explain(problem: Mapping[str, object]) -> str:
    """Name the field, without echoing its value."""
    match problem:
        case {"type": "json_invalid", "ctx": {"error": cause}}:
            return f"the body is not valid JSON: {cause}"
        case {"loc": (place, *field), "type": kind, "msg": message}:
            text = "unknown key" if kind == "extra_forbidden" else str(message).removeprefix("Value error, ")
            return f"{'.'.join(map(str, field))[:80] or place}: {text}"
    return str(problem["msg"])
