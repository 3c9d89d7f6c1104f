"""`es.recovery`: marked sessions, nodes, and whether the scheduler is well."""

import builtins
from datetime import datetime

from hermes_es.api.calls import Calls, Mode, procedure, query
from hermes_es.api.report import Report, when
from hermes_es.api.sessions import SessionReport, session_report
from hermes_es.api.wiring import Wiring
from hermes_es.domain import slots
from hermes_es.domain.node import STALLED_AFTER, Node
from hermes_es.domain.times import micros, show_duration, show_time
from hermes_es.ports import Presence
from hermes_es.store.reader import Point, Reader
from projections import ledger, recovery, schedule, sessions


class NodeReport(Report):
    id: str
    role: str
    state: str
    """running, draining, stopped or lost."""
    pid: int | None
    started_at: datetime
    ended_at: datetime | None
    last_seen_at: datetime | None
    position: int


class Health(Report):
    ok: bool
    problems: list[str]
    ticking: bool
    last_tick_at: datetime | None
    nodes: list[NodeReport]
    """The services that are up."""
    paused: bool
    jobs: int
    running: int
    next_run_at: datetime | None
    overdue: list[str]


def node_report(node: Node) -> NodeReport:
    return NodeReport(
        id=node.id,
        role=node.role,
        state=node.status,
        pid=node.process.pid if node.process else None,
        started_at=when(node.started_at),
        ended_at=when(node.ended_at),
        last_seen_at=when(node.last_seen_at),
        position=node.opened,
    )


def serving(db: Reader, presence: Presence) -> list[Node]:
    """The `serve` nodes that take work. In the past only the log can tell, so one that had just died is among them."""
    nodes = [node for node in recovery.live_nodes(db) if node.role == "serve" and node.status == "running"]
    return nodes if db.is_past else [node for node in nodes if not presence.probe(node).gone]


def unswept(db: Reader, presence: Presence) -> list[str]:
    """Crashes that the log does not show yet."""
    found = [] if db.is_past else [(node, presence.probe(node)) for node in recovery.live_nodes(db)]
    return [
        f"Node {node.id} ({node.role}) is gone: {evidence.proof}. The next `serve` or `cron tick` recovers its work."
        for node, evidence in found
        if evidence.gone and (ledger.owned_by(db, node.id) or sessions.turns_of(db, node.id))
    ]


def sweep(wiring: Wiring, actor: str) -> None:
    import asyncio  # commands that only read need none of these
    from concurrent.futures import ThreadPoolExecutor

    from hermes_es.runtime.sweep import Sweeper

    wiring.swept_at = wiring.store.clock.now().mono
    sweeper = Sweeper(wiring.presence, wiring.processes, wiring.spool)
    if any(findings := wiring.store.execute(sweeper.judge, actor)):
        with ThreadPoolExecutor(1) as thread:  # the caller's own thread may be running a loop
            records = thread.submit(asyncio.run, sweeper.tidy(findings)).result()
        wiring.store.execute(lambda tx: [record(tx) for record in records], actor)


def sweep_if_due(wiring: Wiring, actor: str) -> None:
    """A program that takes work recovers that of its earlier lives without having to ask."""
    pause = micros(wiring.settings.liveness.look_seconds)
    if wiring.swept_at is None or wiring.store.clock.now().mono - wiring.swept_at >= pause:
        if wiring.node.id:
            wiring.presence.beat(wiring.node.id, None)
        sweep(wiring, actor)


class Recovery(Calls[Mode]):
    @procedure
    def sweep(self) -> None:
        """Judge the work of nodes that are gone or silent, as `serve` does every few seconds."""
        sweep(self._wiring, self._door.actor)

    @query
    def nodes(
        self,
        db: Reader,
        *,
        role: str | None = None,
        before: int | None = None,
        limit: int | None = None,
        at: Point = None,
    ) -> builtins.list[NodeReport]:
        """Each life of a process that took work, newest first."""
        return [node_report(node) for node in recovery.nodes(db.at(at), role, before, limit)]

    @query
    def services(self, db: Reader) -> builtins.list[NodeReport]:
        """The `serve` processes that are up and taking work."""
        return [node_report(node) for node in serving(db, self._wiring.presence)]

    @query
    def health(self, db: Reader, *, at: Point = None) -> Health:
        db = db.at(at)
        presence, paused = self._wiring.presence, schedule.all_paused(db)
        nodes = serving(db, presence)
        known = [] if db.is_past else [presence.probe(node) for node in recovery.live_nodes(db) if node.role == "serve"]
        ticked_at = max((evidence.ticked_at for evidence in known if evidence.ticked_at), default=None)
        ticking = bool(nodes) and (db.is_past or (ticked_at is not None and db.now - ticked_at < STALLED_AFTER))
        problems = []
        if not ticking:
            last = f"; its last tick was at {show_time(ticked_at, db.settings.tz)}" if ticked_at else ""
            cause = "it is stalled" if nodes else "no `hermes-es serve` is running"
            problems.append(f"The scheduler is not ticking: {cause}{last}.")
        problems += unswept(db, presence)
        overdue = [] if paused else schedule.due(db, db.now - micros(db.settings.scheduler.overdue_seconds))
        problems += [f"Job {job.name} is OVERDUE by {show_duration(db.now - (job.next_at or 0))}." for job in overdue]
        for job in schedule.suspect(db, db.now):
            if job.status == "error":
                problems.append(f"Job {job.name} has no next time; edit its schedule, or resume it.")
            elif slots.is_ahead(job, db.now):
                problems.append(
                    f"A wrong clock has pushed job {job.name} into the future; `cron resume` re-anchors it."
                )
        return Health(
            ok=not problems,
            problems=problems,
            ticking=ticking,
            last_tick_at=when(ticked_at),
            nodes=[node_report(node) for node in nodes],
            paused=paused,
            jobs=schedule.active_count(db),
            running=sum(run.ended is None for run in ledger.busy(db)),
            next_run_at=when(None if paused else schedule.next_due(db)),
            overdue=[job.ref for job in overdue],
        )

    @query
    def list(
        self, db: Reader, *, after: int | None = None, limit: int | None = None, at: Point = None
    ) -> builtins.list[SessionReport]:
        """The sessions that are marked `resume_pending` or `suspended`."""
        return [session_report(session) for session in recovery.marked(db.at(at), after, limit)]
