"""The agent's half, as a part of `serve`."""

import asyncio

from hermes_es.adapters.chronos import Verifier
from hermes_es.commands.chronos import Verdict
from hermes_es.domain.errors import HermesError, Refused
from hermes_es.runtime.chronos import FiredScheduler, Reconciler
from hermes_es.runtime.context import Context, logger


class Agent:
    def __init__(self, context: Context) -> None:
        settings = context.settings.chronos
        self.scheduler = FiredScheduler(context)
        self.reconciler = Reconciler(context.feed.store) if settings.arms_timers else None
        self._verifier = Verifier(settings)
        self._feed = context.feed

    async def accepts(self, token: str) -> bool:
        try:
            await self._verifier.verify(token)
        except Refused as cause:
            logger.warning("a fire's token was refused: %s", cause)
            return False
        return True

    async def fire(self, job_id: str, fire_at: int | None) -> Verdict:
        verdict = await self._feed.submit(lambda tx: self.scheduler.take_fire(tx, job_id, fire_at), "chronos")
        if self.reconciler and verdict.status not in ("early", "no_room"):
            self.reconciler.spent(job_id)
        return verdict

    async def leave(self) -> None:
        """Arm what changed during the stop, and a wake-up for the work that is left."""
        try:
            if self.reconciler and not await asyncio.to_thread(self.reconciler.step, leaving=True):
                raise Refused("there was no time left")
        except HermesError as error:
            logger.error("some timers may not be armed: %s. Run `hermes-es chronos sync`", error)
