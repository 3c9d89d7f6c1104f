"""The timer's half of Chronos: it calls each agent back at its time, until the call is accepted.

A call is recorded after it is made. A crash in between repeats it, which the agent's claim makes harmless.
"""

import asyncio
from collections.abc import Sequence

from hermes_es.adapters.chronos import Callbacks
from hermes_es.commands.timers import may_call
from hermes_es.domain import timer as rules
from hermes_es.domain.timer import Timer
from hermes_es.domain.times import SECOND
from hermes_es.runtime.context import Context, logger
from hermes_es.store.feed import wait
from hermes_es.store.transaction import Transaction
from projections import timers
from projections.timers import TIMERS

_CALLS_PER_AGENT = 16
"""At once. An agent that hangs therefore delays only its own timers."""
_LONGEST_SLEEP_SECONDS = 5  # sleeping does not notice when the clock is set, or the host wakes


class Timekeeper:
    def __init__(self, context: Context, callbacks: Callbacks) -> None:
        self._context, self._callbacks = context, callbacks
        self._settings = context.settings.chronos.timer
        self._calling: set[str] = set()

    async def run(self) -> None:
        """Until it is cancelled."""
        with self._context.feed.watch("timer.armed") as woken:
            async with self._callbacks.client, asyncio.TaskGroup() as tasks:
                while True:
                    busy = frozenset(self._calling)
                    soonest, now = await self._context.persist(self._soonest)
                    for timer in soonest:
                        if (timer.due_at or 0) <= now and timer.id not in busy:
                            self._calling.add(timer.id)
                            tasks.create_task(self._call(timer)).add_done_callback(lambda _: woken.set())
                    waits = [(timer.due_at - now) / SECOND for timer in soonest if timer.due_at and timer.due_at > now]
                    await wait(woken, min([*waits, _LONGEST_SLEEP_SECONDS]))

    def _soonest(self, tx: Transaction) -> tuple[Sequence[Timer], int]:
        return [timer for agent in self._settings.agents for timer in timers.armed(tx, agent, _CALLS_PER_AGENT)], tx.now

    async def _call(self, timer: Timer) -> None:
        context, longest = self._context, self._settings.max_backoff_seconds
        if may_call(context.settings, timer.agent, timer.callback_url):
            error = await self._callbacks.fire(timer.agent, timer.callback_url, timer.job_id, timer.fire_at)
            if error and not timer.failures:
                logger.warning("agent %s did not accept a fire (%s); it is tried until it does", timer.agent, error)
            await context.persist(lambda tx: tx.decide(TIMERS, timer.id, rules.settle, timer, error, tx.now, longest))
        else:
            await context.persist(lambda tx: tx.decide(TIMERS, timer.id, rules.withdraw, timer))
        self._calling.remove(timer.id)
