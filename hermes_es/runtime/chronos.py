"""The agent's half of Chronos: a scheduler that waits for fires, and keeping the timers in step with the jobs."""

import asyncio
import threading
import time
from collections.abc import Collection

from hermes_es.adapters.chronos import Portal
from hermes_es.commands import chronos, firing
from hermes_es.commands.chronos import WAKE, Verdict, Wanted
from hermes_es.domain.errors import HermesError, Refused
from hermes_es.domain.times import micros
from hermes_es.runtime.context import Context, logger
from hermes_es.runtime.dispatcher import Plan
from hermes_es.runtime.scheduler import Scheduler
from hermes_es.store import log
from hermes_es.store.feed import Feed, wait
from hermes_es.store.store import Store
from hermes_es.store.transaction import Transaction
from projections import ledger, schedule
from projections.schedule import JOBS

_NO_SLOTS = -1
_STEP_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 30


class FiredScheduler(Scheduler):
    """It takes fires. Where timers are armed, it fires only deferred slots by itself, and those whose fire is lost."""

    def __init__(self, context: Context) -> None:
        self._waits_for_fires = context.settings.chronos.arms_timers
        super().__init__(context, _NO_SLOTS if self._waits_for_fires else None)

    def plan(self, tx: Transaction, node: str, active: Collection[str]) -> Plan:
        before = tx.position
        if self.taking and self._waits_for_fires:
            lost_before = tx.now - micros(tx.settings.chronos.misfire_grace_seconds)
            jobs = (*schedule.owing(tx, tx.now, firing.BATCH), *schedule.due(tx, lost_before, firing.BATCH))
            room, busy = self._room_left(tx, node), self._busy_jobs(tx)
            for id in dict.fromkeys(job.id for job in jobs):
                room -= len(firing.fire(tx, tx.need(JOBS, id), node, busy=id in busy, room=room > 0))
        return super().plan(tx, node, active)._replace(again=tx.position > before)

    def take_fire(self, tx: Transaction, job_id: str, fire_at: int | None) -> Verdict:
        node, job = self.context.node.ensure(tx), schedule.by_id(tx, job_id)
        if job is None and job_id == WAKE:
            return Verdict("awake")
        busy = job is not None and job.id in self._busy_jobs(tx)
        return chronos.take_fire(tx, job, fire_at, node, busy=busy, room=self.taking and self._room_left(tx, node) > 0)

    def _room_left(self, tx: Transaction, node: str) -> int:
        cap = tx.settings.scheduler.max_parallel
        return cap - len({*ledger.owned_by(tx, node), *self._lingering}) if cap else firing.BATCH

    def _busy_jobs(self, tx: Transaction) -> set[str]:
        return ledger.busy_jobs(tx).union(list(self._lingering.values()))


class Reconciler:
    """It compares all jobs with the timer's list once. From then on it reads in the log which jobs have changed."""

    def __init__(self, store: Store) -> None:
        self.settled = False
        """Whether the timer has all that was wanted at the last look."""
        self._store, self._portal = store, Portal(store.settings.chronos)
        self._armed: Wanted = {}
        self._pending: Wanted = {}
        self._spent: list[str] = []
        self._position: int | None = None
        self._stepping = threading.Lock()
        self._woken = asyncio.Event()

    def spent(self, job_id: str) -> None:
        """A fire was answered, so that timer is gone, even if its job wants the same time again."""
        self._spent.append(job_id)
        self.settled = False
        self._woken.set()

    async def run(self, feed: Feed) -> None:
        pause = 0.0
        with feed.watch(*chronos.TOPICS) as self._woken:
            while True:
                self.settled = False
                try:
                    self.settled, pause = await asyncio.to_thread(self.step), 0
                except HermesError as error:
                    pause = min(pause * 2 or 0.5, _LONGEST_PAUSE_SECONDS)
                    logger.warning("%s (trying again in %g s)", error, pause)
                    await asyncio.sleep(pause)
                if self.settled:
                    await wait(self._woken, None)

    def step(self, *, leaving: bool = False) -> bool:
        """Work for a short while, so that a stop never waits long. Returns whether all is done."""
        with self._stepping:
            self._look(leaving)
            deadline, refusal = time.monotonic() + _STEP_SECONDS, None
            for job_id, at in list(self._pending.items()):
                if time.monotonic() > deadline:
                    break
                del self._pending[job_id]
                self._pending[job_id] = at  # last in line, so that one that keeps failing holds up no other
                self._armed[job_id] = -1  # a call whose answer is lost may still have had its effect
                try:
                    self._portal.set(job_id, at)
                except Refused as error:
                    refusal = error
                else:
                    self._armed[job_id] = self._pending.pop(job_id)
            if refusal:
                raise refusal
            return not self._pending

    def _look(self, leaving: bool) -> None:
        if self._position is None:
            self._armed = self._portal.armed()
        spent = self._spent[:]
        with self._store.read() as db:
            if self._position is None:
                wanted = dict.fromkeys(self._armed) | chronos.wanted(db)
            else:
                pages = log.pages(self._store.database, self._position, db.position, log.NO_TEXT, chronos.TOPICS)
                wanted = chronos.wanted_after(db, (record for page in pages for record in page))
                wanted |= chronos.wanted(db, [job.id for ref in spent if (job := schedule.by_id(db, ref))])
            wanted[WAKE], self._position = chronos.wake_at(db, leaving=leaving), db.position
        del self._spent[: len(spent)]
        for job_id in spent:
            if self._armed.get(job_id) == wanted.get(job_id):
                self._armed.pop(job_id, None)
        for job_id, at in wanted.items():
            if self._armed.get(job_id) != at:
                self._pending[job_id] = at
            else:
                self._pending.pop(job_id, None)
