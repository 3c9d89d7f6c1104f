"""`serve --exit-when-idle`."""

import asyncio
import time

from hermes_es.commands import chronos
from hermes_es.http import systemd
from hermes_es.http.listener import Server
from hermes_es.http.site import Site
from hermes_es.store.transaction import Transaction
from projections import schedule

_LOOKS = 5
"""In each `http.idle_seconds`."""


async def stop_when_idle(site: Site, server: Server) -> None:
    """Stop once nothing has happened for a while, and all that is still to come has a timer to start it again."""
    service, requests, patience = site.service, server.server_state, site.wiring.settings.http.idle_seconds
    reconciler = site.chronos and site.chronos.reconciler
    quiet_since, answered = time.monotonic(), 0
    while not service.is_draining:
        await asyncio.sleep(patience / _LOOKS)
        needed = await service.context.persist(_is_needed) or not service.is_ready or not service.is_idle
        if needed or requests.tasks or requests.total_requests != answered or (reconciler and not reconciler.settled):
            quiet_since, answered = time.monotonic(), requests.total_requests
        elif time.monotonic() - quiet_since >= patience:
            systemd.notify("STOPPING=1")
            service.stop()


def _is_needed(tx: Transaction) -> bool:
    """With timers, only for a slot whose fire is late. Without them, for all that lies ahead."""
    ticking = not schedule.all_paused(tx)
    if tx.settings.chronos.arms_timers:
        return ticking and bool(schedule.due(tx, tx.now, 1))
    return (ticking and schedule.next_due(tx) is not None) or chronos.wake_at(tx, leaving=True) is not None
