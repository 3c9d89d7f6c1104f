"""Arming Chronos timers from a command or a program, when no service is up to do it."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING

from hermes_es.commands import chronos
from hermes_es.commands.chronos import WAKE, Wanted
from hermes_es.domain.errors import HermesError
from hermes_es.domain.machine import Record
from hermes_es.ports import Presence
from hermes_es.store.store import Store
from projections import recovery

if TYPE_CHECKING:
    from hermes_es.adapters.chronos import Portal

_PAUSES_SECONDS = (0.5, 2)
_NOT_ARMED = "The change is saved, but its timer is not armed: %s. Run `hermes-es chronos sync`."
logger = logging.getLogger("hermes_es")


class Armer:
    """One of a store's `listeners`. Its calls are made in a thread: no write waits for them, but Python's exit does."""

    def __init__(self, store: Store, presence: Presence) -> None:
        self._store, self._presence = store, presence
        self._thread = ThreadPoolExecutor(1, "hermes-es-chronos")

    def __call__(self, records: Sequence[Record]) -> None:
        try:
            if any(record.event.topic in chronos.TOPICS for record in records) and (
                wanted := self._left_to_us(records)
            ):
                self._thread.submit(_tell, self._portal, wanted)
        except HermesError as error:
            logger.error(_NOT_ARMED, error)

    def _left_to_us(self, records: Sequence[Record]) -> Wanted:
        with self._store.read() as db:
            services = (node for node in recovery.live_nodes(db) if (node.role, node.status) == ("serve", "running"))
            if any(not self._presence.probe(node).gone for node in services):
                return {}
            return chronos.wanted_after(db, records) | {WAKE: chronos.wake_at(db, leaving=True)}

    @cached_property
    def _portal(self) -> "Portal":
        from hermes_es.adapters.chronos import Portal  # a command that only reads does without httpx

        return Portal(self._store.settings.chronos)


def _tell(portal: "Portal", wanted: Wanted) -> None:
    for pause in (*_PAUSES_SECONDS, None):
        try:
            for job_id in list(wanted):
                portal.set(job_id, wanted[job_id])
                del wanted[job_id]
            return
        except HermesError as error:
            if pause is None:
                logger.error(_NOT_ARMED, error)
            else:
                time.sleep(pause)
