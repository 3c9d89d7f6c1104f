"""The door through which calls are awaited."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hermes_es.api.calls import Look
from hermes_es.store.feed import Feed, wait
from hermes_es.store.transaction import Command, T


class AwaitedDoor:
    def __init__(self, feed: Feed, actor: str) -> None:
        self.actor = actor
        self._feed = feed

    def write(self, command: Command[Any]) -> Any:
        return self._feed.submit(command, self.actor)

    async def call(self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)

    async def until(self, look: Callable[[], Look], timeout: float | None) -> Any:
        seen = await self.call(look)
        if not seen.done and timeout != 0:
            self._feed.follow()
            with self._feed.watch(seen.stream) as woken, suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not (seen := await self.call(look)).done:
                        await wait(woken, None)
        return seen.value
