"""What routes ask for: the API in the caller's name, a writer, a point in the past, a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol, TypeVar
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic import BaseModel, ConfigDict

from hermes_es.api.calls import Awaited
from hermes_es.api.connection import Api
from hermes_es.http.guard import JsonRoute
from hermes_es.http.problems import DOCUMENTED
from hermes_es.http.site import Site
from hermes_es.http.writes import Writer

LAST_POSITION = 2**62
MOST_ROWS = 1000
At = Annotated[str | None, Query(max_length=100, description="Answer as of this position or time: `1200`, `2h ago`.")]
Before = Annotated[int | None, Query(ge=0, le=LAST_POSITION, description="Only rows whose `position` is lower.")]
After = Annotated[int | None, Query(ge=0, le=LAST_POSITION, description="Only rows whose `position` is higher.")]
Limit = Annotated[int, Query(ge=1, le=MOST_ROWS)]
Wait = Annotated[float, Query(ge=0, le=3600, description="Wait up to this many seconds for the end.")]
Name = Annotated[str | None, Query(pattern=r"^[^\x00]*$")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


def area(tag: str, prefix: str = "/api") -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=JsonRoute,
        responses={"4XX": DOCUMENTED, "5XX": DOCUMENTED},
        generate_unique_id_function=lambda route: route.name,
    )


class Positioned(Protocol):
    @property
    def position(self) -> int: ...


Row = TypeVar("Row", bound=Positioned)


@dataclass(frozen=True)
class Paging:
    request: Request
    response: Response
    size: int

    @property
    def limit(self) -> int:
        """One row more than is shown, to learn whether there is a next page."""
        return self.size + 1

    def cut(self, rows: Sequence[Row], cursor: Literal["before", "after"]) -> list[Row]:
        if len(rows) > self.size:
            query = urlencode({**self.request.query_params, cursor: rows[self.size - 1].position})
            self.response.headers["Link"] = f'<{quote(self.request.scope["path"])}?{query}>; rel="next"'
        return list(rows[: self.size])


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _api(request: Request) -> Api[Awaited]:
    return (await _site(request)).api(request.user.name)


async def _writer(
    request: Request,
    response: Response,
    idempotency_key: Annotated[
        str | None,
        Header(min_length=1, max_length=255, description="A repeat gets the first answer, and does nothing."),
    ] = None,
) -> Writer:
    target = repr((request.method, request.scope["path"], request.scope["query_string"])).encode()
    return Writer(await _site(request), request.user.name, idempotency_key, target + await request.body(), response)


async def _paging(request: Request, response: Response, limit: Limit = 100) -> Paging:
    return Paging(request, response, limit)


Here = Annotated[Site, Depends(_site)]
Es = Annotated[Api[Awaited], Depends(_api)]
Write = Annotated[Writer, Depends(_writer)]
Page = Annotated[Paging, Depends(_paging)]
