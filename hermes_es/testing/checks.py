"""The invariants that need more than the log: they compare it with what really happened in a world.

The rest are `verify`'s.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from hermes_es.domain import job, run, session
from hermes_es.domain.delivery import DeliveryQueued, DeliverySent
from hermes_es.domain.machine import Record
from hermes_es.domain.node import NodeLost, NodeStopped
from hermes_es.domain.notices import DUPLICATE
from hermes_es.history.invariants import Found
from hermes_es.history.verify import verify
from hermes_es.store import log
from hermes_es.store.reader import Reader
from projections import ledger, outbox, recovery, schedule, sessions
from projections.queue import MESSAGES, UNANSWERED

if TYPE_CHECKING:
    from hermes_es.testing.world import World

_SETTLES = "everything settles once faults stop"


class Violation(AssertionError):
    """An invariant does not hold. Each of `found` starts with its name."""

    def __init__(self, found: Sequence[str]) -> None:
        self.found = list(found)
        super().__init__("\n".join(self.found[:10]))


class Backlog:
    """The work that is open or due at this moment. Recurring jobs will bring more, which does not count."""

    def __init__(self, world: "World") -> None:
        self._world, self._position, self._now = world, world.position, world.wall
        with world.es.wiring.store.read() as db:
            self._owed = {(row.id, owed) for row in schedule.owing(db, self._now) for owed in row.owed}

    def left(self) -> list[str]:
        with self._world.es.wiring.store.read() as db:
            return [f"{_SETTLES}: {what}" for what in self._open(db)]

    def _open(self, db: Reader) -> Found:
        world, position = self._world, self._position
        busy = ledger.busy(db)
        yield from (f"run {row.id} is {row.status}, or still has a process" for row in busy if row.opened <= position)
        for message in db.select(MESSAGES, f"status IN {UNANSWERED}"):
            yield f"message {message.id} is {message.status}"
        yield from (f"session {row.key} still has a process" for row in sessions.working(db) if row.process)
        yield from (f"delivery {row.id} is {row.status}" for row in outbox.heads(db) if row.opened <= position)
        if not schedule.all_paused(db):
            yield from (f"job {row.ref} has a slot waiting" for row in schedule.due(db, self._now))
            for owing in schedule.owing(db, self._now):
                if any((owing.id, owed) in self._owed and owed.not_before <= self._now for owed in owing.owed):
                    yield f"job {owing.ref} is still owed a run"
        for node in recovery.live_nodes(db):
            if not world.owners[node.id].alive:
                yield f"node {node.id} is dead, and nobody has noticed"
        for spooled in set(world.es.wiring.spool.runs()).difference(row.id for row in busy):
            yield f"the output of run {spooled} is still in the spool"


def violations(world: "World") -> list[str]:
    records = list(chain.from_iterable(log.pages(world.database, 0, world.position, log.WITH_TEXT)))
    names = {"rule": "", "view": "rebuilt views equal live views: "}
    found = [names.get(one.check, "the log is sound: ") + one.problem for one in verify(world.database).findings]
    for check in (_acknowledgements, _verdicts, _processes, _deliveries):
        found += check(world, records)
    return found


def _of(records: Sequence[Record], *kinds: type) -> Iterator[tuple[Record, Any]]:
    return ((record, record.event) for record in records if isinstance(record.event, kinds))


def _acknowledgements(world: "World", records: Sequence[Record]) -> Found:
    accepted = {event.message: event.text for _, event in _of(records, session.MessageAccepted)}
    for receipt, text in world.acknowledged:
        if receipt.id not in accepted or not (receipt.duplicate or text.endswith(accepted[receipt.id])):
            yield f"no message lost or out of order: {text[:60]!r} was acknowledged, and is not in the log"


def _verdicts(world: "World", records: Sequence[Record]) -> Found:
    """The log can show that a verdict follows from its evidence. Only the world knows whether it was true."""
    if world.leases and world.jumped:  # between hosts, silence is measured on the wall clock
        return
    owners = {record.stream: event.node for record, event in _of(records, run.RunClaimed)}
    owners |= {event.turn: event.node for _, event in _of(records, session.TurnStarted)}
    for record, event in _of(records, run.RunUnknown, session.TurnFailed):
        work = getattr(event, "turn", record.stream)
        owner = world.owners.get(owners[work] or "")
        if event.reason == "owner_wedged" and owner and owner.service and not (owner.disturbed or world.blind_until):
            yield f"no active run reclaimed: {work} was taken from node {owner.name}, which was well"


def _processes(world: "World", records: Sequence[Record]) -> Found:
    """A process acts only once it is in the log, and never beside its predecessor."""
    recorded = {
        event.process: record.position
        for record, event in _of(records, run.RunStarted, run.RunSpawned, session.TurnSpawned)
    }
    overlap, lanes, claims, exclusive = {}, {}, {}, set()
    for record, event in _of(records, job.Definition, run.RunClaimed, session.TurnStarted):
        if isinstance(event, job.Definition):
            overlap[record.stream] = event.policy.overlap
            continue
        is_turn = isinstance(event, session.TurnStarted)
        work = event.turn if is_turn else record.stream
        lanes[work], claims[work] = record.stream if is_turn else event.job, (record.position, event.node)
        if is_turn or (event.slot is not None and overlap[event.job] != "allow"):
            exclusive.add(work)
    # Nobody can end a process on a host that has no node left.
    unreachable = {record.stream for record, _ in _of(records, NodeLost, NodeStopped)} if world.leases else set()
    for (work, _), times in Counter((program.work, program.text) for program in world.programs).items():
        if times > 1:
            yield f"at most one run per slot and attempt: the work of {work} was done {times} times"
    for program in world.programs:
        if recorded.get(program.process, len(records) + 1) > (program.released_at or 0):
            yield f"no effect before its commit: the process of {program.work} was released first"
        elif program.work in exclusive:
            for other in (other.work for other in program.alongside):
                before = lanes.get(other) == lanes[program.work] and claims[other] < claims[program.work]
                if before and claims[other][1] not in unreachable:
                    yield f"no successor beside a live process: {program.work} began while {other} was still going"


def _deliveries(world: "World", records: Sequence[Record]) -> Found:
    copies = defaultdict(list)
    for sent in world.sent:
        copies[sent.key].append(sent)
    for key, texts in copies.items():
        if len(texts) > 2 or sum(not sent.text.startswith(DUPLICATE) for sent in texts) > 1:
            yield f"a text is repeated at most once, and marked: {key} arrived {len(texts)} times"
    for record, _ in _of(records[len(records) - len(world.journal) :], DeliverySent):
        if f"{record.stream}-0" not in copies:
            yield f"what is recorded as delivered has arrived: {record.stream} has not"
    if world.leases and any(life.disturbed for life in world.owners.values()):
        return  # a node that was given up can still finish its send
    queued, latest = {record.stream: record.position for record, _ in _of(records, DeliveryQueued)}, Counter[str]()
    for sent in world.sent:
        position = queued.get(sent.key.rpartition("-")[0], 0)
        if position < latest[sent.target]:
            yield f"each chat gets its texts in order: {sent.key} came after a later one"
        latest[sent.target] = position
