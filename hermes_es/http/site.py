"""What the routes of one running service share. It is `app.state.site`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from hermes_es.api.awaited import AwaitedDoor
from hermes_es.api.calls import Awaited
from hermes_es.api.connection import Api
from hermes_es.api.wiring import Wiring
from hermes_es.runtime.service import Service

if TYPE_CHECKING:
    from hermes_es.http.chronos.agent import Agent


class Site:
    def __init__(self, wiring: Wiring, service: Service, chronos: "Agent | None" = None) -> None:
        self.wiring = wiring
        self.service = service
        self.chronos = chronos
        self.feed = service.context.feed
        self._waits: set[asyncio.Timeout] = set()
        self._closed = False

    def api(self, actor: str) -> Api[Awaited]:
        return Api(self.wiring, AwaitedDoor(self.feed, actor))

    @asynccontextmanager
    async def until_closed(self) -> AsyncIterator[None]:
        """For a request that waits: the block is left as soon as the service has stopped."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._closed else None) as wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.discard(wait)

    def close(self) -> None:
        self._closed = True
        for wait in self._waits:
            wait.reschedule(0)
