"""One life of a node: recover, work, drain and stop."""

import asyncio
from collections.abc import Sequence
from typing import Any

from hermes_es.commands import firing, recovery, sessions
from hermes_es.domain import node
from hermes_es.domain.errors import StoreError
from hermes_es.domain.times import SECOND, micros
from hermes_es.runtime.context import Context, logger
from hermes_es.runtime.dispatcher import Dispatcher
from hermes_es.runtime.gateway import Gateway
from hermes_es.runtime.outbox import Outbox
from hermes_es.runtime.scheduler import Scheduler
from hermes_es.runtime.sweep import Findings, Sweeper
from hermes_es.store.feed import wait
from hermes_es.store.transaction import Transaction
from projections import schedule
from projections.recovery import NODES

_LAST_WORDS_SECONDS = 8
_OVERDUE_EVERY = 60 * SECOND


class Service:
    def __init__(self, context: Context, workers: Sequence[Dispatcher[Any]] | None = None) -> None:
        self.context = context
        self.workers: Sequence[Dispatcher[Any]] = [Scheduler(context), Gateway(context)] if workers is None else workers
        self.outbox = Outbox(context)
        self.recovered = asyncio.Event()
        self.restart = False
        """Whether the stop was asked for as a restart."""
        self._sweeper = Sweeper(context.presence, context.processes, context.spool)
        self._stopping = asyncio.Event()
        self._hurry = asyncio.Event()
        self._overdue_checked_at = context.clock.now().mono

    @property
    def ticked_at(self) -> int | None:
        return next((worker.stepped_at for worker in self.workers if isinstance(worker, Scheduler)), None)

    @property
    def is_draining(self) -> bool:
        return self._stopping.is_set()

    @property
    def is_ready(self) -> bool:
        """Recovery is over, and the scheduler is really ticking."""
        ticked_at = self.ticked_at
        return (
            not self.is_draining
            and ticked_at is not None
            and self.context.clock.now().at - ticked_at < node.STALLED_AFTER
        )

    @property
    def is_idle(self) -> bool:
        return not any(dispatcher.active for dispatcher in (*self.workers, self.outbox))

    def stop(self, *, restart: bool = False, drain: bool = True) -> None:
        """Take no more work, and let what is going finish. Asked a second time, it waits no longer."""
        if self.is_draining or not drain:
            self._hurry.set()
        for worker in self.workers:
            worker.taking = False
        self.restart = restart
        self._stopping.set()

    async def run(self, *, until_idle: bool = False) -> None:
        """Work until `stop`. A bug ends it with an exception and no clean stop, so that the next life recovers."""
        try:
            await self._sweep(await self.context.feed.submit(self._look))
            self.recovered.set()
            async with asyncio.TaskGroup() as tasks:
                working = [tasks.create_task(worker.run()) for worker in self.workers]
                sending = tasks.create_task(self.outbox.run())
                sweeping = tasks.create_task(self._keep_sweeping())
                finishing = tasks.create_task(self._finish(working, sending, until_idle))
                await _first(finishing, tasks.create_task(self._stopping.wait()))
                if not finishing.done():
                    await self._drain(finishing)
                for task in (*working, sending, sweeping, finishing):
                    task.cancel()
        except ExceptionGroup as group:
            raise _first_cause(group) from None
        await self.context.feed.submit(self._stop)
        await self._sweep(await self.context.feed.submit(self._sweeper.judge))
        self.context.node.leave()

    async def _finish(
        self, working: Sequence[asyncio.Task[None]], sending: asyncio.Task[None], until_idle: bool
    ) -> None:
        """The outbox goes last, as the others may still have something to say."""
        if not until_idle:
            await self._stopping.wait()
        for worker in self.workers:
            worker.finish()
        for task in working:
            await asyncio.wait([task])
        self.outbox.finish()
        await asyncio.wait([sending])

    async def _drain(self, finishing: asyncio.Task[None]) -> None:
        draining = asyncio.create_task(self.context.persist(self._mark_draining))
        await _first(finishing, asyncio.create_task(wait(self._hurry, self.context.settings.recovery.drain_seconds)))
        self.outbox.taking = False
        for worker in self.workers:
            worker.interrupt()
        await asyncio.wait([finishing], timeout=_LAST_WORDS_SECONDS)
        draining.cancel()

    def _mark_draining(self, tx: Transaction) -> None:
        tx.decide(NODES, self.context.node.ensure(tx), node.drain, self.restart)

    def _stop(self, tx: Transaction) -> None:
        recovery.stop(tx, self.context.node.ensure(tx), restart=self.restart)

    async def _keep_sweeping(self) -> None:
        context = self.context
        while True:
            await asyncio.sleep(context.settings.liveness.look_seconds)
            try:
                await self._sweep(await context.feed.submit(self._look))
            except (StoreError, OSError) as error:
                logger.error("the sweep failed, and the next will make up for it: %s", error)

    def _look(self, tx: Transaction) -> Findings:
        self.context.presence.beat(self.context.node.ensure(tx), self.ticked_at if self.recovered.is_set() else tx.now)
        findings = self._sweeper.judge(tx)
        sessions.expire(tx)
        if tx.moment.mono - self._overdue_checked_at >= _OVERDUE_EVERY and not schedule.all_paused(tx):
            self._overdue_checked_at = tx.moment.mono
            for job in schedule.due(tx, tx.now - micros(tx.settings.alerts.overdue_seconds), firing.BATCH):
                firing.alert_if_overdue(tx, job)
        return findings

    async def _sweep(self, findings: Findings) -> None:
        if any(findings) and (records := await self._sweeper.tidy(findings)):
            await self.context.feed.submit(lambda tx: [record(tx) for record in records])


async def _first(task: asyncio.Task[None], rival: asyncio.Task[Any]) -> None:
    """Wait for a task, unless its rival ends first."""
    try:
        await asyncio.wait([task, rival], return_when=asyncio.FIRST_COMPLETED)
    finally:
        rival.cancel()


def _first_cause(error: Exception) -> Exception:
    return _first_cause(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
