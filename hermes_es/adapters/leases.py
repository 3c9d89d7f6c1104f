"""Signs of life across hosts: each node renews a lease, by the database's clock and outside the log's lock.

Every renewal also touches one shared row, which knows since when renewals have been getting through without a pause.
A lapsed lease counts only once that has been so for a whole lease, so an outage of the database condemns nobody.
"""

import logging
import threading
from collections.abc import Sequence
from typing import Any

import psycopg

from hermes_es.adapters import host
from hermes_es.adapters.presence import LocalPresence
from hermes_es.domain.errors import StoreError
from hermes_es.domain.liveness import Evidence, Process
from hermes_es.domain.node import Node
from hermes_es.domain.times import SECOND, micros, show_duration
from hermes_es.store.postgres import NOW, Postgres

logger = logging.getLogger("hermes_es")
_RENEWALS_A_LEASE = 6
_RENEW = (
    f"INSERT INTO leases SELECT node, {NOW}, {NOW}, ticked_at "
    "FROM (VALUES ('*', NULL), (%s, %s::bigint)) AS v (node, ticked_at) "
    "ON CONFLICT (node) DO UPDATE SET seen_at = excluded.seen_at, "
    "ticked_at = coalesce(excluded.ticked_at, leases.ticked_at), "
    "since = CASE WHEN excluded.seen_at - leases.seen_at > %s THEN excluded.seen_at ELSE leases.since END"
)
_LOOK = (
    f"SELECT {NOW}, anyone.seen_at, anyone.since, own.seen_at, own.ticked_at "
    "FROM leases AS anyone LEFT JOIN leases AS own ON own.node = %s WHERE anyone.node = '*'"
)


class Leases:
    def __init__(self, database: Postgres, local: LocalPresence, lease_seconds: float) -> None:
        self._database, self._local, self._lease = database, local, micros(lease_seconds)
        self._connection: psycopg.Connection[Any] | None = None
        self._mutex = threading.Lock()
        self._ending: dict[str, threading.Event] = {}
        database.closers.append(self._close)

    def join(self, node: str) -> tuple[Process, str]:
        self._renew(node, None)
        self._ending[node] = threading.Event()
        threading.Thread(target=self._keep_renewing, args=(node, self._ending[node]), daemon=True).start()
        return self._local.join(node)

    def beat(self, node: str, ticked_at: int | None) -> None:
        self._renew(node, ticked_at)

    def probe(self, node: Node) -> Evidence:
        ((now, anyone_at, steady_since, seen_at, ticked_at),) = self._run(_LOOK, node.id) or [(0, 0, 0, None, None)]
        times = {"last_seen_at": seen_at, "ticked_at": ticked_at}
        if node.process and host.is_local(node.process) and (near := self._local.probe(node)).gone:
            return near.model_copy(update=times)
        unheard = now - (seen_at or node.started_at)
        if unheard <= self._lease or node.id in self._ending:
            return Evidence(owner="alive", proof="its lease is current", **times)
        if now - anyone_at > self._lease // 2 or now - steady_since <= self._lease:
            return Evidence(owner="cannot_tell", proof="the database may have stalled", **times)
        return Evidence(owner="unreachable", proof=f"it did not renew its lease for {show_duration(unheard)}", **times)

    def release(self, node: str) -> None:
        if ending := self._ending.pop(node, None):
            ending.set()
        self._local.release(node)

    def leave(self, node: str) -> None:
        self.release(node)
        self._local.leave(node)
        self._run("DELETE FROM leases WHERE node = %s", node)

    def _keep_renewing(self, node: str, ending: threading.Event) -> None:
        while not ending.wait(self._lease / SECOND / _RENEWALS_A_LEASE):
            try:
                self._renew(node, None)
            except StoreError as error:
                logger.warning("cannot renew the lease: %s", error)

    def _renew(self, node: str, ticked_at: int | None) -> None:
        self._run(_RENEW, node, ticked_at, self._lease // 2)

    def _run(self, statement: str, *params: object) -> Sequence[Any]:
        with self._mutex, self._database.explained():
            if self._connection is None or self._connection.closed:
                self._connection = self._database.connect()
            cursor = self._connection.execute(statement, params)
            return cursor.fetchall() if cursor.description else []

    def _close(self) -> None:
        with self._mutex:
            if self._connection:
                self._connection.close()
