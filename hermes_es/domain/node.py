"""The node machine: one life of a process that takes work.

`node.stopped` is the mark of a clean stop. A node that ends without it is found by a sweep, and is `lost` from then
on: it can claim nothing more, even if it turns out to be alive.
"""

from typing import Literal, NamedTuple

from hermes_es.domain.liveness import Evidence, Process
from hermes_es.domain.machine import NEW, Changes, Event, Machine, Record, to
from hermes_es.domain.times import SECOND

Role = Literal["serve", "tick", "run", "send", "exec", "library"]
LIVE = ("running", "draining")
STALLED_AFTER = 30 * SECOND
"""A scheduler that has not completed a step for this long is not ticking."""


class Node(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    version: int = 0
    status: str = NEW
    role: str = ""
    process: Process | None = None
    started_at: int = 0
    ended_at: int | None = None
    last_seen_at: int | None = None


class NodeStarted(Event):
    topic = "node.started"
    private = ("host",)
    role: Role
    process: Process
    host: str = ""

    def changes(self, node: Node, record: Record) -> Changes:
        return {"role": self.role, "process": self.process, "started_at": record.at}


class NodeDraining(Event):
    topic = "node.draining"
    restart: bool = False


class NodeStopped(Event):
    topic = "node.stopped"

    def changes(self, node: Node, record: Record) -> Changes:
        return {"ended_at": record.at, "last_seen_at": record.at}


class NodeLost(Event):
    topic = "node.lost"
    evidence: Evidence

    def changes(self, node: Node, record: Record) -> Changes:
        return {"ended_at": record.at, "last_seen_at": self.evidence.last_seen_at or node.started_at}


NODE = Machine(
    "node",
    Node,
    {
        NEW: to(running=[NodeStarted]),
        "running": to(draining=[NodeDraining], stopped=[NodeStopped], lost=[NodeLost]),
        "draining": to(stopped=[NodeStopped], lost=[NodeLost]),
        "stopped": {},
        "lost": {},
    },
)


def drain(node: Node, restart: bool) -> list[Event]:
    return [NodeDraining(restart=restart)] if node.status == "running" else []


def stop(node: Node) -> list[Event]:
    return [NodeStopped()] if node.status in LIVE else []


def judge(node: Node, evidence: Evidence) -> list[Event]:
    return [NodeLost(evidence=evidence)] if node.status in LIVE and evidence.gone else []
