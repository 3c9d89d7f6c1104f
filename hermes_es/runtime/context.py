"""What every part of the runtime is given."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass

from hermes_es.adapters.library import Library
from hermes_es.adapters.spool import Spool
from hermes_es.commands.membership import Membership
from hermes_es.domain.errors import StoreError
from hermes_es.ports import Agent, Clock, Presence, Processes, Sender
from hermes_es.settings import Settings
from hermes_es.store.feed import Feed
from hermes_es.store.transaction import Command, T

logger = logging.getLogger("hermes_es")


@dataclass
class Context:
    feed: Feed
    node: Membership
    presence: Presence
    processes: Processes
    agent: Agent
    senders: Mapping[str, Sender]
    spool: Spool
    library: Library

    @property
    def settings(self) -> Settings:
        return self.feed.store.settings

    @property
    def clock(self) -> Clock:
        return self.feed.store.clock

    async def persist(self, command: Command[T]) -> T:
        """Keep trying until the store takes it. A failed commit may have happened, so it must be safe to repeat."""
        pause = 0.1
        while True:
            try:
                return await self.feed.submit(command)
            except StoreError as error:
                logger.error("%s (trying again in %g s)", error, pause)
                await asyncio.sleep(pause)
                pause = min(pause * 2, 5)
