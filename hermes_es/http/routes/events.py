"""The log itself: pages of it, and a stream that follows it."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Header, Query
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from hermes_es.api.events import EventReport
from hermes_es.domain.errors import HermesError, Invalid
from hermes_es.history.search import Filters
from hermes_es.http.params import LAST_POSITION, After, At, Before, Es, Here, Name, Page, area
from hermes_es.store.feed import EVERYTHING, wait
from hermes_es.store.log import PAGE_BYTES

router = area("events")
Types = Annotated[str | None, Query(max_length=1000, description="`run.unknown`, `run` or `*.failed`; or several.")]
_BATCH = 50
_QUIET_SECONDS = 15


class EventStream(StreamingResponse):
    """It ends when the service does, however far behind its reader is."""

    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with scope["app"].state.site.until_closed():
            await super().__call__(scope, receive, send)
            return
        await send({"type": "http.response.body"})


def _frame(event: EventReport) -> str:
    """In ASCII, because many clients also break lines at U+0085 and U+2028."""
    return f"id: {event.position}\ndata: {json.dumps(event.model_dump(mode='json'), separators=(',', ':'))}\n\n"


def _page(events: Iterable[EventReport], clip: int | None = None) -> tuple[list[EventReport], bool]:
    """Some events, and whether their texts filled the page before the last of them."""
    rows: list[EventReport] = []
    weight = 0
    for event in events:
        rows.append(event)
        if weight > PAGE_BYTES:
            return rows, True
        for name, value in event.data.items():
            if isinstance(value, str):
                event.data[name] = value = value if clip is None or len(value) <= clip else value[:clip] + "…"
                weight += len(value)
    return rows, False


async def _filters(
    job: Name = None, run: Name = None, session: Name = None, type: Types = None, actor: Name = None
) -> Filters:
    return Filters(job=job, run=run, session=session, type=type, actor=actor)


Matching = Annotated[Filters, Depends(_filters)]


@router.get("/events")
async def list_events(
    es: Es,
    page: Page,
    filters: Matching,
    since: str | None = None,
    until: str | None = None,
    after: After = None,
    before: Before = None,
    newest_first: bool = False,
    at: At = None,
    clip: Annotated[int | None, Query(ge=1, description="Cut each text in `data` to so many characters.")] = None,
) -> list[EventReport]:
    """Oldest first, unless `newest_first`. A page ends early once it holds 4 MiB of text."""
    filters |= Filters(since=since, until=until, after=after, before=before, at=at)
    events = es.events.each(newest_first=newest_first, limit=page.limit, **filters)
    rows, full = await asyncio.to_thread(_page, events, clip)
    paging = replace(page, size=min(page.size, len(rows) - 1)) if full else page
    return paging.cut(rows, "before" if newest_first else "after")


@router.get("/events/head")
async def get_head(es: Es, at: At = None) -> dict[str, int]:
    """The last `position`, now or at a time."""
    return {"position": await es.events.head(at=at)}


@router.get("/events/stream", response_class=EventStream)
async def stream_events(
    es: Es,
    site: Here,
    filters: Matching,
    after: After = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=LAST_POSITION)] = None,
) -> EventStream:
    """Server-sent events, each with its position as its id. It starts after `Last-Event-ID`, else `after`, else now."""

    async def read(position: int) -> tuple[list[EventReport], int]:
        """Some events, and the position up to which the log has been searched."""
        head = await es.events.head()
        if position > head:
            raise Invalid(f"there is no position {position}: the log ends at {head}")
        found = es.events.each(limit=_BATCH, **filters | Filters(after=position, before=head + 1))
        events, full = await asyncio.to_thread(_page, found)
        return events, events[-1].position if full or len(events) == _BATCH else head

    async def follow(events: list[EventReport], position: int) -> AsyncIterator[str]:
        """It reads the log at its reader's pace and holds nothing meanwhile, so a slow reader costs writers nothing."""
        with site.feed.watch(EVERYTHING) as woken, suppress(HermesError):  # its reader comes back, and is told why
            yield "retry: 1000\n\n"
            while True:
                yield "".join(map(_frame, events))
                events, position = await read(position)
                if not events:
                    yield ":\n\n"  # keeps proxies from hanging up
                    await wait(woken, _QUIET_SECONDS)

    start = next(position for position in (last_event_id, after, await es.events.head()) if position is not None)
    return EventStream(follow(*await read(start)), headers={"X-Accel-Buffering": "no"})
