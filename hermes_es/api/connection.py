"""`connect` and `connect_async`."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Generic, Self

from hermes_es.api.calls import Awaited, Blocking, BlockingDoor, Door, Mode
from hermes_es.api.cursors import Cursors
from hermes_es.api.deliveries import Deliveries
from hermes_es.api.events import Events
from hermes_es.api.history import History
from hermes_es.api.jobs import Jobs
from hermes_es.api.queue import Queue, Turns
from hermes_es.api.recovery import Recovery
from hermes_es.api.runs import Runs
from hermes_es.api.sessions import Sessions
from hermes_es.api.wiring import Home, Wiring, open_home
from hermes_es.commands import recovery
from hermes_es.store.transaction import Transaction
from projections import ledger, sessions

if TYPE_CHECKING:
    from hermes_es.store.feed import Feed


class Api(Generic[Mode]):
    """Every call, through one door and in the name of one actor."""

    def __init__(self, wiring: Wiring, door: Door) -> None:
        self.wiring = wiring
        self.jobs: Jobs[Mode] = Jobs(wiring, door)
        self.runs: Runs[Mode] = Runs(wiring, door)
        self.sessions: Sessions[Mode] = Sessions(wiring, door)
        self.queue: Queue[Mode] = Queue(wiring, door)
        self.turns: Turns[Mode] = Turns(wiring, door)
        self.deliveries: Deliveries[Mode] = Deliveries(wiring, door)
        self.recovery: Recovery[Mode] = Recovery(wiring, door)
        self.events: Events[Mode] = Events(wiring, door)
        self.history: History[Mode] = History(wiring, door)
        self.cursors: Cursors[Mode] = Cursors(wiring, door)


class Connection(Api[Blocking]):
    """Blocking, and safe to share among threads: those that write at the same time share a commit."""

    def __init__(self, wiring: Wiring, actor: str) -> None:
        super().__init__(wiring, BlockingDoor(wiring, actor))
        self.actor = actor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Work that is still open is left as after a crash: the next sweep finds its owner gone."""
        node, id = self.wiring.node, self.wiring.node.id or ""

        def stop_if_idle(tx: Transaction) -> bool:
            if idle := not ledger.owned_by(tx, id) and not sessions.turns_of(tx, id):
                recovery.stop(tx, id)
            return idle

        try:
            if id and self.wiring.store.execute(stop_if_idle, self.actor):
                node.leave()
        finally:
            node.release()
            self.wiring.store.close()


class AsyncConnection(Api[Awaited]):
    """The same calls, awaited. Use it with `async with`, or await it and later `close` it."""

    feed: "Feed"

    def __init__(self, home: Home, actor: str) -> None:
        self._home, self.actor = home, actor

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        import asyncio  # blocking callers need none of these

        from hermes_es.api.awaited import AwaitedDoor
        from hermes_es.store.feed import Feed

        wiring = await asyncio.to_thread(open_home, self._home)
        self.feed = Feed(wiring.store, self.actor)
        super().__init__(wiring, AwaitedDoor(self.feed, self.actor))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        import asyncio

        await self.feed.close()
        await asyncio.to_thread(Connection(self.wiring, self.actor).close)


def connect(home: Home = None, *, actor: str = "python") -> Connection:
    """Open a home, making it if need be. `actor` is recorded in each event."""
    return Connection(open_home(home), actor)


def connect_async(home: Home = None, *, actor: str = "python") -> AsyncConnection:
    return AsyncConnection(home, actor)
