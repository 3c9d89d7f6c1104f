"""The sweep: it judges nodes and open work, ends the processes that ended work left behind, and lets holds go."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hermes_es.adapters.spool import Spool
from hermes_es.commands import recovery, runs
from hermes_es.domain import run, turns
from hermes_es.domain.liveness import Process
from hermes_es.domain.machine import Event, S
from hermes_es.domain.node import LIVE
from hermes_es.domain.run import OPEN
from hermes_es.ports import Presence, Processes
from hermes_es.runtime.context import logger
from hermes_es.store.transaction import Command, Transaction
from projections import ledger, sessions
from projections.ledger import RUNS
from projections.recovery import NODES, live_nodes
from projections.sessions import SESSIONS
from projections.view import View

_END_SECONDS = 10


class Findings(NamedTuple):
    lost: list[str]
    spooled: list[str]
    """Runs whose partial output is in the log now."""
    strays: list[tuple[Process, Command[object]]]
    """Each process to end, and the command that records that."""


class Sweeper:
    def __init__(self, presence: Presence, processes: Processes, spool: Spool) -> None:
        self._presence, self._processes, self._spool = presence, processes, spool

    def judge(self, tx: Transaction) -> Findings:
        """Evidence is gathered under the write lock, so that nothing can change between the look and the verdict."""
        lost = recovery.sweep(tx, self._presence.probe)
        strays: list[tuple[Process, Command[object]]] = [
            (busy.process, _deciding(RUNS, busy.id, run.reap))
            for busy in ledger.busy(tx)
            if busy.process and busy.status not in OPEN and self._ours_to_judge(tx, busy.process, busy.node)
        ]
        for session in sessions.working(tx):
            if session.process and session.status != "busy" and self._ours_to_judge(tx, session.process, session.node):
                strays.append(
                    (session.process, _deciding(SESSIONS, session.id, partial(turns.reap, process=session.process)))
                )
            for name, process in session.holds:
                if (
                    process
                    and self._ours_to_judge(tx, process, session.node)
                    and not self._processes.is_running(process)
                ):
                    tx.decide(SESSIONS, session.id, turns.release, name)
        return Findings(lost, [id for id in self._spool.runs() if self._save_output(tx, id)], strays)

    async def tidy(self, findings: Findings) -> list[Command[object]]:
        """The effects that follow once `judge` is committed. Returns the commands that record the processes' ends."""
        for node in findings.lost:
            self._presence.leave(node)
        for id in findings.spooled:
            self._spool.discard(id)
        ended = await asyncio.gather(*(self._end(process) for process, _ in findings.strays))
        return [record for (_, record), gone in zip(findings.strays, ended, strict=True) if gone]

    async def _end(self, process: Process) -> bool:
        try:
            await asyncio.wait_for(self._processes.end(process), _END_SECONDS)
        except OSError as error:
            logger.error("cannot end process group %d, so its successor waits: %r", process.pid, error)
            return False
        return True

    def _ours_to_judge(self, tx: Transaction, process: Process, node: str | None) -> bool:
        """A process on another host is left to its owner or a service there, which alone can end it."""
        return self._processes.is_local(process) or not any(
            other.id == node or (other.role == "serve" and other.process and other.process.is_beside(process))
            for other in live_nodes(tx)
        )

    def _save_output(self, tx: Transaction, id: str) -> bool:
        ended = tx.get(RUNS, id)
        if ended is None:
            return True
        if ended.status in OPEN or (_is_live(tx, ended.node) and ended.status != "unknown"):
            return False
        if ended.output is None:
            runs.keep_output(tx, id, *self._spool.read(id))
        return True


def _is_live(tx: Transaction, node: str | None) -> bool:
    return node is not None and tx.need(NODES, node).status in LIVE


def _deciding(view: View[S], id: str, rule: Callable[[S], list[Event]]) -> Command[object]:
    return lambda tx: tx.decide(view, id, rule)
