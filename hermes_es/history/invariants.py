"""What must hold of any log, whatever crashed while it was written. `verify` and the simulator both check it.

The books are kept here apart from the machines' own folds, so that a bug in a machine does not hide itself. Memory
grows with the jobs and the work that is open, never with the length of the log.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from hermes_es.domain import job, node, run, session
from hermes_es.domain.errors import Invalid
from hermes_es.domain.machine import Event, Record
from hermes_es.domain.schedule import Schedule
from hermes_es.domain.times import MINUTE, Moment, show_duration, show_time

Found = Iterator[str]
_CLOCK_SKEW = MINUTE
"""An outside trigger has a clock of its own, which may be a little ahead."""
_ONE_RUN = "at most one run per slot and attempt"
_SLOTS = "every slot accounted for"
_ONE_END = "one end per run"
_RECLAIMED = "no active run reclaimed"
_FENCED = "only a live node takes work"
_MESSAGES = "no message lost or out of order"
_ONE_TURN = "one turn at a time"
_LOOP = "no endless restart loop"


@dataclass(slots=True)
class _Slots:
    schedule: Schedule
    next_at: int | None
    left: int | None
    """How many more slots its repeat count allows."""
    owed: set[tuple[int, int]] = field(default_factory=set)
    mirrored: bool = False


@dataclass(slots=True)
class _Claim:
    event: run.RunClaimed
    heard: Moment


@dataclass(slots=True)
class _Line:
    waiting: dict[str, str] = field(default_factory=dict)
    """Each waiting message's kind, or `overwritten`, oldest first."""
    turn: session.TurnStarted | None = None
    interrupted: bool = False
    restarts: int = 0
    max_restarts: int | None = None


class Invariants:
    """Feed it a whole log in order. Events need only the text in `log.FOLDED_TEXT`, and even that may be erased."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Slots] = {}
        self._runs: dict[str, _Claim] = {}
        self._lines: dict[str, _Line] = {}
        self._nodes: set[str] = set()
        self._command = 0
        self._promised: dict[object, str] = {}
        """What the present command has yet to write, and the violation if it does not."""
        self._failed: set[tuple[str, int | None, int]] = set()
        self._rules: dict[type[Event], Callable[[Record, Any], Found | None]] = {
            **dict.fromkeys((job.JobCreated, job.JobEdited), self._defined),
            **dict.fromkeys((job.JobHeld, job.JobActivated), self._mirrored),
            **dict.fromkeys((job.JobCompleted, job.JobRemoved), self._closed),
            job.JobErrored: self._errored,
            job.JobResumed: self._resumed,
            job.JobFired: self._fired,
            job.JobSkipped: self._skipped,
            job.JobDeferred: self._deferred,
            run.RunClaimed: self._claimed,
            run.RunProgressed: self._stamped,
            **dict.fromkeys((run.RunCompleted, run.RunFailed, run.RunUnknown), self._ended),
            **dict.fromkeys((node.NodeStarted, node.NodeStopped, node.NodeLost), self._membership),
            session.MessageAccepted: self._accepted,
            session.MessageAnswered: self._answered,
            session.MessageSuperseded: self._superseded,
            session.MessagesCleared: self._cleared,
            session.TurnStarted: self._turn_started,
            session.TurnInterrupted: self._turn_interrupted,
            **dict.fromkeys((session.TurnCompleted, session.TurnFailed, session.TurnStopped), self._turn_ended),
            session.SessionResumePending: self._marked,
        }

    def feed(self, record: Record) -> list[str]:
        """The violations that this event shows."""
        found = []
        if record.command != self._command:
            found, self._command = self.finish(), record.command
        if rule := self._rules.get(type(record.event)):
            try:
                for problem in rule(record, record.event) or ():
                    found.append(_about(record, problem))
            except Invalid as error:  # its zone is gone from this host, say
                found.append(_about(record, f"{_SLOTS}: its schedule cannot be followed ({error})"))
            except KeyError as error:
                found.append(_about(record, f"nothing before it opened {error}"))
        return found

    def finish(self) -> list[str]:
        """What the last command left undone. Work that is still open at the end of the log is no violation."""
        found = list(self._promised.values())
        self._promised.clear()
        self._failed.clear()
        return found

    def _defined(self, record: Record, event: job.Definition) -> Found:
        left = None if event.policy.repeat is None else event.policy.repeat - event.fired
        if type(event) is job.JobCreated:
            self._jobs[record.stream] = _Slots(event.schedule, event.next_at, left)
        else:
            yield from self._move(record, event.next_at)
            slots = self._jobs[record.stream]
            slots.schedule, slots.left = event.schedule, left

    def _mirrored(self, record: Record, event: Event) -> None:
        self._jobs[record.stream].mirrored = type(event) is job.JobHeld

    def _errored(self, record: Record, event: Event) -> None:
        self._jobs[record.stream].next_at = None

    def _resumed(self, record: Record, event: job.JobResumed) -> Found:
        return self._move(record, event.next_at)

    def _closed(self, record: Record, event: Event) -> Found:
        yield from self._move(record, None)
        if owed := self._jobs[record.stream].owed:
            yield f"{_SLOTS}: slot {_show(min(owed)[0])} was still owed"

    def _move(self, record: Record, next_at: int | None) -> Found:
        """The next slot may be changed without a record only while it lies ahead."""
        slots = self._jobs[record.stream]
        old, slots.next_at = slots.next_at, next_at
        if old is not None and old != next_at and old <= record.at and not slots.mirrored:
            yield f"{_SLOTS}: slot {_show(old)} was due, and is dropped"

    def _fired(self, record: Record, event: job.JobFired) -> Found:
        slots, attempt = self._jobs[record.stream], (event.slot, event.attempt)
        self._promised[record.stream, *attempt] = _about(record, f"{_SLOTS}: no claim follows")
        if not event.owed:
            yield from _pass(slots, event.slot, event.slot, event.next_at, runs=1)
            if event.slot > record.at + _CLOCK_SKEW:
                yield f"{_SLOTS}: slot {_show(event.slot)} fires before its time"
        elif attempt in slots.owed:
            slots.owed.remove(attempt)
        else:
            yield f"{_ONE_RUN}: slot {_show(event.slot)} was not owed"

    def _skipped(self, record: Record, event: job.JobSkipped) -> Found:
        slots = self._jobs[record.stream]
        if event.owed:
            slots.owed = {item for item in slots.owed if not event.first <= item[0] <= event.last}
            return
        if event.reason == "already_run" and event.next_at is None:  # it stands for the fire that would have been last
            slots.left = 0
        yield from _pass(slots, event.first, event.last, event.next_at, runs=0)

    def _deferred(self, record: Record, event: job.JobDeferred) -> Found:
        slots = self._jobs[record.stream]
        slots.owed.update((slot, event.attempt) for slot in event.slots)
        if event.source == "retry":
            if (record.stream, event.slots[0], event.attempt - 1) not in self._failed:
                yield f"{_ONE_RUN}: it retries a run that has not just failed"
        elif event.source != "backfill":
            for slot, following in zip(event.slots, (*event.slots[1:], event.next_at), strict=True):
                yield from _pass(slots, slot, slot, following, runs=1)

    def _claimed(self, record: Record, event: run.RunClaimed) -> Found:
        self._runs[record.stream] = _Claim(event, Moment(event.time(record), event.boot, event.mono))
        if record.version != 1:
            yield f"{_ONE_RUN}: it is claimed again"
        if event.source == "hermes":
            return
        if event.node is not None and event.node not in self._nodes:
            yield f"{_FENCED}: node {event.node} is not one"
        if event.slot is not None or event.source in ("schedule", "chronos"):
            # The store holds one first event for each stream, so the right id makes the claim the only one.
            fired = self._promised.pop((event.job, event.slot, event.attempt), None)
            if not fired or record.stream != run.slot_run_id(event.job, event.slot or 0, event.attempt):
                yield f"{_ONE_RUN}: it is not the claim of a slot that has just fired"

    def _stamped(self, record: Record, event: run.RunProgressed) -> None:
        self._runs[record.stream].heard = Moment(event.time(record), event.boot, event.mono)

    def _ended(self, record: Record, event: Event) -> Found:
        claim = self._runs.pop(record.stream, None)
        if claim is None:
            yield f"{_ONE_END}: the run is not open"
        elif type(event) is run.RunFailed:
            self._failed.add((claim.event.job, claim.event.slot, claim.event.attempt))
        elif type(event) is run.RunUnknown and claim.event.source != "hermes":
            owner, silence = claim.event.node, Moment(record.at, event.boot, event.mono).since(claim.heard)
            if event.reason == "owner_wedged":
                yield from _outwaited(silence, claim.event.bound)
            elif event.reason in ("owner_dead", "owner_unreachable") and (owner is None or owner in self._nodes):
                yield f"{_RECLAIMED}: its owner has not been found gone"

    def _membership(self, record: Record, event: Event) -> Found:
        (self._nodes.add if type(event) is node.NodeStarted else self._nodes.discard)(record.stream)
        if type(event) is node.NodeLost and not event.evidence.gone:
            yield f"{_RECLAIMED}: the node is given up on the evidence `{event.evidence.owner}`"

    def _accepted(self, record: Record, event: session.MessageAccepted) -> None:
        if event.kind == "command":
            self._promised[event.message] = _about(record, f"{_MESSAGES}: no answer follows")
        else:
            self._line(record).waiting[event.message] = event.kind

    def _answered(self, record: Record, event: session.MessageAnswered) -> None:
        self._promised.pop(event.message, None)

    def _superseded(self, record: Record, event: session.MessageSuperseded) -> Found:
        waiting = self._line(record).waiting
        if waiting.get(event.message) == waiting.get(event.by) == "plain":
            waiting[event.message] = "overwritten"
        else:
            yield f"{_MESSAGES}: only a plain waiting message can be overwritten, and only by another"

    def _cleared(self, record: Record, event: session.MessagesCleared) -> Found:
        line = self._line(record)
        if event.messages != tuple(line.waiting):
            yield f"{_MESSAGES}: it names {event.messages}, but {tuple(line.waiting)} were waiting"
        line.waiting.clear()
        self._drop_if_idle(record)

    def _turn_started(self, record: Record, event: session.TurnStarted) -> Found:
        line = self._line(record)
        if event.node not in self._nodes:
            yield f"{_FENCED}: node {event.node} is not one"
        if line.turn is None:
            expected = _head(line)
            for message in (*expected, *event.messages):
                line.waiting.pop(message, None)
        else:
            expected = line.turn.messages
            if not line.interrupted:
                yield f"{_ONE_TURN}: turn {line.turn.turn} is still running"
            if line.max_restarts is not None and line.restarts >= line.max_restarts:
                yield f"{_LOOP}: the turn is tried again after {line.restarts} restarts"
        if event.messages != expected:
            yield f"{_MESSAGES}: it takes {event.messages}, but {expected} came next"
        line.turn, line.interrupted = event, False

    def _turn_interrupted(self, record: Record, event: session.TurnInterrupted) -> Found:
        line = self._line(record)
        yield from _is_current(line, event.turn, event.messages)
        line.interrupted, line.restarts = True, line.restarts + 1

    def _turn_ended(self, record: Record, event: session.TurnEnd) -> Found:
        line = self._line(record)
        yield from _is_current(line, event.turn, event.messages)
        if type(event) is session.TurnFailed and event.reason == "owner_wedged" and line.turn:
            yield from _outwaited(event.silence or 0, line.turn.bound)
        line.turn, line.restarts = None, 0
        self._drop_if_idle(record)

    def _marked(self, record: Record, event: session.SessionResumePending) -> None:
        if line := self._lines.get(record.stream):
            line.max_restarts = event.max_restarts

    def _line(self, record: Record) -> _Line:
        return self._lines.get(record.stream) or self._lines.setdefault(record.stream, _Line())

    def _drop_if_idle(self, record: Record) -> None:
        line = self._lines[record.stream]
        if line.turn is None and not line.waiting:
            del self._lines[record.stream]


def _pass(slots: _Slots, first: int, last: int, next_at: int | None, runs: int) -> Found:
    """Slots `first` to `last` are accounted for. They must join on to those before, and leave no gap after."""
    expected, slots.next_at = slots.next_at, next_at
    if slots.left is not None:
        slots.left -= runs
    if slots.mirrored:
        return
    if first != expected:
        yield f"{_SLOTS}: it begins at {_show(first)}, but the next slot was {_show(expected)}"
    used_up = slots.schedule.kind == "once" or (slots.left is not None and slots.left <= 0)
    if not (used_up and next_at is None) and next_at != (following := slots.schedule.after(last)):
        yield f"{_SLOTS}: it goes on to {_show(next_at)}, but the schedule goes on to {_show(following)}"


def _outwaited(silence: int, bound: int | None) -> Found:
    if bound is None or silence <= bound:
        allowed = "unlimited" if bound is None else show_duration(bound)
        yield f"{_RECLAIMED}: it had been silent for {show_duration(silence)}, and its bound is {allowed}"


def _head(line: _Line) -> tuple[str, ...]:
    """The oldest waiting message that gets a turn, after those that it overwrote."""
    head = []
    for message, kind in line.waiting.items():
        head.append(message)
        if kind != "overwritten":
            break
    return tuple(head)


def _is_current(line: _Line, turn: str, messages: tuple[str, ...]) -> Found:
    if line.turn is None or line.turn.turn != turn:
        yield f"{_ONE_TURN}: turn {turn} is not the one that is open"
    elif line.turn.messages != messages:
        yield f"{_MESSAGES}: it names {messages}, but the turn took {line.turn.messages}"


def _about(record: Record, problem: str) -> str:
    return f"{problem} (event {record.position}, {record.event.topic} in {record.stream})"


def _show(slot: int | None) -> str:
    return "none" if slot is None else show_time(slot, "UTC")
