"""What happens to a node's work when the node goes, and to work that has fallen silent.

All of it is one transaction, so a crash in the middle of recovery leaves everything for the next sweep.
"""

from collections.abc import Callable

from hermes_es.commands import runs, turns
from hermes_es.domain import delivery
from hermes_es.domain import node as rules
from hermes_es.domain.liveness import Evidence
from hermes_es.domain.node import Node
from hermes_es.domain.session import ResumeReason
from hermes_es.domain.times import micros
from hermes_es.domain.turns import mark_recent
from hermes_es.store.transaction import Transaction
from projections import ledger, recovery, sessions
from projections.outbox import DELIVERIES
from projections.recovery import NODES
from projections.sessions import SESSIONS

_UNSEEN = Evidence.model_construct(owner="cannot_tell", proof="it has no process that can be looked at")


def sweep(tx: Transaction, probe: Callable[[Node], Evidence]) -> list[str]:
    """Judge every live node and all open work. Returns the nodes that were found gone."""
    evidence = {node.id: probe(node) for node in recovery.live_nodes(tx)}
    lost = [node for node, found in evidence.items() if found.gone]
    for node in lost:
        lose(tx, node, evidence[node])
    for run in ledger.busy(tx):
        runs.judge(tx, run.id, evidence.get(run.node or "", _UNSEEN))
    for session in sessions.working(tx):
        turns.judge(tx, session)
    return lost


def lose(tx: Transaction, id: str, evidence: Evidence) -> None:
    if not tx.decide(NODES, id, rules.judge, evidence):
        return
    node, limits = tx.need(NODES, id), tx.settings.recovery
    last_seen_at, recent = node.last_seen_at or node.started_at, micros(limits.recent_seconds)
    with tx.because(node.changed):
        _release(tx, id, evidence, "restart_interrupted")
        for session in recovery.active_on(tx, id, last_seen_at - recent):
            tx.decide(SESSIONS, session.id, mark_recent, last_seen_at, recent, limits.max_restarts)


def stop(tx: Transaction, id: str, *, restart: bool = False) -> None:
    """A clean stop. Whatever the drain did not finish is handed on."""
    if tx.get(NODES, id) and tx.decide(NODES, id, rules.stop):
        with tx.because(tx.position):
            evidence = Evidence(owner="dead", proof="it stopped", last_seen_at=tx.now)
            _release(tx, id, evidence, "restart_timeout" if restart else "shutdown_timeout")


def _release(tx: Transaction, node: str, evidence: Evidence, reason: ResumeReason) -> None:
    for unsent in recovery.being_sent_by(tx, node):
        tx.decide(DELIVERIES, unsent.id, delivery.interrupt, tx.now)
    for run in ledger.owned_by(tx, node):
        runs.judge(tx, run, evidence)
    for session in sessions.working(tx):
        if session.node == node:
            turns.interrupt(tx, session.id, reason)
