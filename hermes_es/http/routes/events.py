"""The log itself: pages of it, and a stream that follows it."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from hermes_es.api.events import EventReport
from hermes_es.domain.errors import Invalid
from hermes_es.http.params import LAST_POSITION, After, At, Es, Here, Page, area
from hermes_es.store.feed import EVERYTHING, wait

router = area("events")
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


@router.get("/events")
async def list_events(es: Es, page: Page, after: After = None, at: At = None) -> list[EventReport]:
    """Oldest first."""
    return page.cut(await es.events.list(after=after or 0, limit=page.limit, at=at), "after")


@router.get("/events/head")
async def get_head(es: Es, at: At = None) -> dict[str, int]:
    """The last `position`, now or at a time."""
    return {"position": await es.events.head(at=at)}


@router.get("/events/stream", response_class=EventStream)
async def stream_events(
    es: Es, site: Here, after: After = None, last_event_id: Annotated[int | None, Header(ge=0, le=LAST_POSITION)] = None
) -> EventStream:
    """Server-sent events, each with its position as its id. It starts after `Last-Event-ID`, else `after`, else now."""
    head = await es.events.head()
    start = next(position for position in (last_event_id, after, head) if position is not None)
    if start > head:
        raise Invalid(f"there is no position {start}: the log ends at {head}")

    async def follow(position: int) -> AsyncIterator[str]:
        """It reads the log at its reader's pace and holds nothing meanwhile, so a slow reader costs writers nothing."""
        with site.feed.watch(EVERYTHING) as woken:
            yield f"retry: 1000\n: after {position}\n\n"
            while True:
                if events := await es.events.list(after=position, limit=_BATCH):
                    position = events[-1].position
                    yield "".join(f"id: {event.position}\ndata: {event.model_dump_json()}\n\n" for event in events)
                else:
                    yield ":\n\n"  # keeps proxies from hanging up
                    await wait(woken, _QUIET_SECONDS)

    return EventStream(follow(start), headers={"X-Accel-Buffering": "no"})
