"""The store for an event loop: commands that share commits without blocking it, and wake-ups when events arrive."""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from hermes_es.domain.errors import StoreError
from hermes_es.domain.machine import Record
from hermes_es.store.store import Store, Ticket
from hermes_es.store.transaction import Command, T

EVERYTHING = "*"
logger = logging.getLogger("hermes_es")


class Feed:
    """Make and use it inside one running loop."""

    def __init__(self, store: Store, actor: str) -> None:
        self.store = store
        self.actor = actor
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "hermes-es-commit")
        self._waiting: list[tuple[Ticket[Any], asyncio.Future[None]]] = []
        self._committing: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._watchers: dict[str, list[asyncio.Event]] = {}
        with store.read() as db:
            self._announced = db.position
        store.listeners.append(self._committed)

    async def submit(self, command: Command[T], actor: str | None = None) -> T:
        """A caller that is cancelled does not take its command back."""
        ticket, done = Ticket(command, actor or self.actor), self._loop.create_future()
        self._waiting.append((ticket, done))
        if self._committing is None:
            self._committing = self._loop.create_task(self._commit())
        await done
        return ticket.result()

    @contextmanager
    def watch(self, *keys: str) -> Iterator[asyncio.Event]:
        """An event that is set whenever the log gains one of these topics, or something in one of these streams."""
        woken = asyncio.Event()
        for key in keys:
            self._watchers.setdefault(key, []).append(woken)
        try:
            yield woken
        finally:
            for key in keys:
                self._watchers[key].remove(woken)
                if not self._watchers[key]:
                    del self._watchers[key]

    def follow(self) -> None:
        """From now on, also wake watchers for what other processes write."""
        self._following = self._following or self._loop.create_task(self._follow())

    def announce(self, events: Iterable[Sequence[Any]]) -> None:
        """Wake the watchers of these (position, stream, topic)."""
        keys = {}
        for position, stream, topic in events:
            keys[stream] = keys[topic] = keys[EVERYTHING] = True
            if position == self._announced + 1:
                self._announced = position
        for key in keys:
            for woken in self._watchers.get(key, ()):
                woken.set()

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
        await asyncio.gather(*filter(None, (self._following, self._committing)), return_exceptions=True)
        self.store.listeners.remove(self._committed)
        self._thread.shutdown()

    async def _commit(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                try:
                    await self._loop.run_in_executor(
                        self._thread, self.store.execute_all, [ticket for ticket, _ in batch]
                    )
                finally:
                    for _, done in batch:
                        if not done.done():
                            done.set_result(None)
                await asyncio.sleep(0)  # callers that have more to say join the next commit
        finally:
            self._committing = None

    def _committed(self, records: Sequence[Record]) -> None:
        events = [(record.position, record.stream, record.event.topic) for record in records]
        self._loop.call_soon_threadsafe(self.announce, events)

    async def _follow(self) -> None:
        while True:
            try:
                async with self.store.database.tail() as after:
                    while True:
                        self.announce(await after(self._announced))
            except StoreError as error:
                logger.warning("cannot follow the log, and will try again: %s", error)
                await asyncio.sleep(1)


async def wait(woken: asyncio.Event, seconds: float | None) -> None:
    """Wait for a wake-up, but no longer than this, and make the event ready for the next."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await woken.wait()
    woken.clear()
