"""Recovery: the nodes, and the sessions that a restart has marked."""

from collections.abc import Sequence

from hermes_es.domain.delivery import Delivery
from hermes_es.domain.node import NODE, Node, NodeStarted
from hermes_es.domain.session import Session, SessionMirrored, SessionResumePending, SessionSuspended
from projections.outbox import DELIVERIES
from projections.sessions import MARKED, SESSIONS, WORKING
from projections.view import Source, matching, states

_LIVE = "ended_at IS NULL"
_MARKS = (SessionResumePending, SessionSuspended, SessionMirrored)
NODES = states(
    "nodes", NODE, opens=(NodeStarted,), indexes={"live": f"(opened) WHERE {_LIVE}", "role": "(role, opened)"}
)


def live_nodes(db: Source) -> Sequence[Node]:
    """Nodes that have neither stopped nor been found gone."""
    return db.select(NODES, _LIVE)


def nodes(db: Source, role: str | None = None, before: int | None = None, limit: int | None = None) -> Sequence[Node]:
    """Newest first."""
    return db.select(NODES, *matching({"role = ?": role, "opened < ?": before}), "opened DESC", limit)


def marked(db: Source, after: int | None = None, limit: int | None = None) -> Sequence[Session]:
    db = db.among("opened > ?", (after or 0,), _MARKS)
    return db.select(SESSIONS, f"{MARKED} AND opened > ?", (after or 0,), limit=limit)


def suspended(db: Source) -> Sequence[Session]:
    """Newest first."""
    db = db.among("TRUE", (), (SessionSuspended,))
    return db.select(SESSIONS, f"{MARKED} AND status = 'suspended'", order="opened DESC")


def active_on(db: Source, node: str, since: int) -> Sequence[Session]:
    return db.select(SESSIONS, "active_at >= ? AND node = ?", (since, node), "active_at, opened")


def being_sent_by(db: Source, node: str) -> Sequence[Delivery]:
    """Not only those at the head of their line: one that a restore held can be released ahead of them."""
    return db.select(DELIVERIES, "finished_at IS NULL AND status = 'sending' AND node = ?", (node,))


def running_after_restart(db: Source) -> Sequence[Session]:
    return db.select(SESSIONS, f"{WORKING} AND status = 'busy' AND restart_count > 0")


def waiting_after_restart(db: Source) -> int:
    return db.count(SESSIONS, f"{MARKED} AND status <> 'busy' AND restart_count > 0")
