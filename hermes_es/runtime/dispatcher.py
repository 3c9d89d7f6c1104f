"""The loop that the scheduler, the gateway and the outbox share.

Each step is one command: it takes new work, then reads from the views all the work that this node owns. What is owned
and has no task is started; what has a task and is no longer owned is stopped. So it makes no difference who claimed or
cancelled something, or whether the answer to an earlier commit got lost.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from hermes_es.domain.times import SECOND
from hermes_es.runtime.context import Context
from hermes_es.runtime.work import ABANDONED, INTERRUPTED
from hermes_es.store.feed import wait
from hermes_es.store.transaction import Transaction

Item = TypeVar("Item")


class Plan(NamedTuple):
    owned: Sequence[str]
    wake_at: int | None = None
    again: bool = False
    """There may be more to take at once."""


class Started(NamedTuple):
    body: Coroutine[Any, Any, None]
    stop: Callable[[str, str], None] | None


class Dispatcher(ABC, Generic[Item]):
    topics: ClassVar[tuple[str, ...]]
    """Events after which there may be something to do."""
    longest_sleep_seconds: ClassVar[float] = 60

    def __init__(self, context: Context) -> None:
        self.context = context
        self.taking = True
        """False while draining."""
        self.active: dict[str, Callable[[str, str], None] | None] = {}
        self.stepped_at: int | None = None
        self._woken = asyncio.Event()
        self._until_idle = self._interrupted = False

    @abstractmethod
    def plan(self, tx: Transaction, node: str, active: Collection[str]) -> Plan: ...

    @abstractmethod
    def prepare(self, tx: Transaction, id: str) -> Item:
        """Read what doing this work needs."""

    @abstractmethod
    def start(self, item: Item) -> Started: ...

    def interrupt(self) -> None:
        """Stop all work, and start none."""
        self._interrupted = True
        for stop in self.active.values():
            if stop:
                stop(INTERRUPTED, "the service stopped before it had finished")

    def finish(self) -> None:
        """Have `run` return once nothing is going and nothing more can be taken at once."""
        self._until_idle = True
        self._woken.set()

    async def run(self) -> None:
        with self.context.feed.watch(*self.topics, "node.lost") as self._woken:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    known = frozenset(self.active)
                    plan, fresh, self.stepped_at = await self.context.persist(partial(self._step, known))
                    for id in sorted(known.difference(plan.owned)):
                        if stop := self.active.get(id):
                            stop(ABANDONED, "")
                    for id, item in fresh.items() if not self._interrupted else ():
                        body, self.active[id] = self.start(item)
                        tasks.create_task(body).add_done_callback(partial(self._done, id))
                    if plan.again:
                        continue
                    if self._until_idle and not self.active and not self._woken.is_set():
                        return
                    due_in = (
                        self.longest_sleep_seconds
                        if plan.wake_at is None
                        else (plan.wake_at - self.stepped_at) / SECOND
                    )
                    await wait(self._woken, min(due_in, self.longest_sleep_seconds))

    def _step(self, known: frozenset[str], tx: Transaction) -> tuple[Plan, dict[str, Item], int]:
        plan = self.plan(tx, self.context.node.ensure(tx), known)
        return plan, {id: self.prepare(tx, id) for id in plan.owned if id not in known}, tx.now

    def _done(self, id: str, _: object) -> None:
        del self.active[id]
        self._woken.set()
