"""Why something is as it is: an answer in plain sentences, and the events that are its evidence.

Each answer starts from a view's row and reads a bounded number of events, however long the stream is.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count, takewhile
from typing import Any, NamedTuple

from hermes_es.domain.control import CONTROL_ID, SchedulerPaused
from hermes_es.domain.errors import NotFound
from hermes_es.domain.job import Job, JobSkipped
from hermes_es.domain.machine import Record, Value
from hermes_es.domain.run import Run, RunUnknown, slot_run_id
from hermes_es.domain.session import Session, SessionReset, SessionSuspended
from hermes_es.domain.times import MINUTE, SECOND, show_duration, show_time, utc
from hermes_es.history.lines import counted, summary
from hermes_es.history.reports import Names
from hermes_es.history.search import version_at
from hermes_es.store import log
from hermes_es.store.reader import Reader
from projections import ledger, outbox, queue, recovery, schedule, sessions
from projections.ledger import RUNS
from projections.outbox import DELIVERIES
from projections.queue import MESSAGES, TURNS, Message
from projections.recovery import NODES
from projections.schedule import JOBS, SKIPS, Skip
from projections.sessions import SESSION_IDS, SESSIONS
from projections.view import View, find_by_prefix

_FEW = 10
_LOOK_BACK = 200
_SKIPPED = {
    "missed": "no scheduler got to it in time, and the job's catch-up rule gave it up",
    "overlap": "an earlier run of the job was still going",
    "paused": "it was paused",
    "edited": "the job was edited before a scheduler got to it",
    "removed": "the job was removed before a scheduler got to it",
    "already_run": "it already had its run",
    "imported": "Hermes was still in charge of the job, and may have run it",
    "restored": "it passed between a backup and its restore, so it may have run already",
}
_RESET = {
    "idle": "nobody had used it for longer than the policy allows",
    "daily": "the policy's daily hour had passed since it was last used",
    "manual": "somebody asked for a new one",
    "suspended": "it had been suspended",
}
_IDLE = {
    "paused": "it is paused",
    "held": "it is mirrored from Hermes, and has not been activated",
    "completed": "it has no slot left",
    "error": "its next time cannot be computed",
    "removed": "it was removed",
    "forgotten": "it was removed and forgotten",
}


class Cause(Value):
    position: int
    at: datetime
    type: str
    actor: str
    text: str
    evidence: dict[str, Any]
    """The event's data, without users' text."""


class Explanation(Value):
    kind: str
    """run, job, slot, session, message, turn, delivery or node."""
    id: str
    answer: str
    steps: list[Cause]
    """Oldest first."""


class _Case(NamedTuple):
    answer: str
    positions: Sequence[int | None]


def why(db: Reader, ref: str, slot: str | datetime | None = None) -> Explanation:
    if slot is None:
        kind, id, case = _identify(db, ref)
    else:
        job = schedule.find(db, ref, removed=True)
        kind, id, case = "slot", job.ref, _slot(db, job, db.time(slot))
    records = db.records(filter(None, case.positions))
    causes = db.records({record.cause for record in records.values() if record.cause} - records.keys())
    for record in list(records.values()):  # a stream's own previous event is no news
        if (cause := causes.get(record.cause or 0)) and cause.stream != record.stream:
            records[cause.position] = cause
    names = Names(db)
    return Explanation(
        kind=kind, id=id, answer=case.answer, steps=[_cause(db, names, records[at]) for at in sorted(records)]
    )


def _cause(db: Reader, names: Names, record: Record) -> Cause:
    event = record.event
    return Cause(
        position=record.position,
        at=utc(record.at),
        type=event.topic,
        actor=record.actor,
        text=f"{_capital(names.of_record(record))} {summary(event, db.settings.tz)}.",
        evidence=event.model_dump(mode="json", exclude=set(event.private)),
    )


def _identify(db: Reader, ref: str) -> tuple[str, str, _Case]:
    """Names come before prefixes, so that a job called `a1` is never taken for a run."""
    with suppress(NotFound):
        job = schedule.find(db, ref, removed=True)
        return "job", job.ref, _job(db, job)
    with suppress(NotFound):
        session = sessions.find(db, ref)
        return "session", session.key, _session(db, session, ref)
    kinds: list[tuple[str, View[Any], Callable[[Reader, Any], _Case]]] = [
        ("run", RUNS, _run),
        ("message", MESSAGES, _message),
        ("turn", TURNS, lambda db, turn: _message(db, db.need(MESSAGES, turn.messages[-1]))),
        ("delivery", DELIVERIES, lambda db, row: _stream(db, DELIVERIES, row)),
        ("node", NODES, lambda db, row: _stream(db, NODES, row)),
    ]
    for kind, view, explain in kinds:
        with suppress(NotFound):
            row = find_by_prefix(db, view, ref, kind)
            return kind, row.id, explain(db, row)
    raise NotFound(f"{ref[:80]!r} is no job, session, run, message, turn, delivery or node")


def _run(db: Reader, run: Run) -> _Case:
    records = [*_events(db, run.id, min(run.version, 2), 2), *_events(db, run.id, run.version, _FEW)]
    last_stamp = [record.position for record in records if record.event.topic == "run.progressed"][-1:]
    positions = [*last_stamp, *(record.position for record in records if record.event.topic != "run.progressed")]
    sent, deliveries = _deliveries(db, run.id)
    answer = f"{_capital(Names(db).of(RUNS, run.id))} {_fate(db, run)}"
    if run.late:
        answer += " A result came after the end: `log --run` shows it, and the status stays."
    if run.slot is not None and (retry := db.get(RUNS, slot_run_id(run.job, run.slot, run.attempt + 1))):
        answer += f" It was tried again as run {retry.id[:8]}, which is {retry.status}."
        positions.append(retry.opened)
    return _Case(answer + sent, [*positions, run.ended, *deliveries])


def _fate(db: Reader, run: Run) -> str:
    if run.ended is None:
        silence = show_duration(run.silence(db.moment))
        bound = f"would lose its claim after {show_duration(run.bound)}" if run.bound else "may be silent for ever"
        return f"is {run.status}. It has been silent for {silence}, and {bound}."
    took, end = show_duration((run.finished_at or 0) - run.claimed_at), db.record(run.ended).event
    if not isinstance(end, RunUnknown):
        return f"ended {took} after its claim: it {summary(end, db.settings.tz)}."
    proof = f" ({end.evidence.proof})" if end.evidence and end.evidence.proof else ""
    cause = {
        "owner_dead": f"its owner, node {run.node}, went away before recording an end{proof}",
        "owner_unreachable": f"its owner, node {run.node}, could no longer be reached{proof}",
        "owner_wedged": f"its owner was silent for {show_duration(end.silence or 0)}, "
        f"past the bound of {show_duration(end.bound or 0)}",
        "restored": "it was still open in the backup that was restored",
        "imported": "Hermes recorded no end for it",
    }[end.reason]
    return (
        f"is unknown because {cause}. That was found {took} after its claim. Nobody can tell whether the work "
        "happened, so it is never repeated by itself; `cron run` starts a new run."
    )


def _job(db: Reader, job: Job) -> _Case:
    answer = f"Job {job.name} "
    if hindrance := _hindrance(db, job):
        answer += f"does not run: {hindrance}."
    elif job.next_at is None:
        answer += f"runs {job.schedule.reading}."
    else:
        answer += f"runs {job.schedule.reading}, and {'is next' if job.next_at > db.now else 'has been'} due "
        answer += f"{'at' if job.next_at > db.now else 'since'} {_time(db, job.next_at)}."
    positions = [job.opened, job.defined, *_pauses(db, job), *([job.changed] if job.status != "scheduled" else [])]
    run = next(iter(ledger.runs(db, job.id, limit=1)), None)
    for skip in schedule.skips(db, job.id, limit=1):
        if run is None or skip.opened > run.opened:
            answer += f" Its slot of {_time(db, skip.last_slot)} was skipped because {_SKIPPED[skip.reason]}."
            positions.append(skip.opened)
    latest = _run(db, run) if run else _Case("It has not run yet.", ())
    return _Case(f"{answer} {latest.answer}", [*positions, *latest.positions])


def _slot(db: Reader, job: Job, time: int) -> _Case:
    """A time typed to the minute means any slot in that minute: those of an interval rarely fall on one."""
    end = time + (SECOND if time % MINUTE else MINUTE)
    then = db.at(utc(time - 1)).get(JOBS, job.id) or db.at(utc(end)).get(JOBS, job.id)
    slot = (then or job).schedule.after(time - 1)
    slot = slot if slot is not None and slot < end else None
    denial = f"Job {job.name} did not run at {_time(db, slot or time)}"
    if slot is not None:
        attempts = list(takewhile(bool, (db.get(RUNS, slot_run_id(job.id, slot, attempt)) for attempt in count(1))))
        if attempts and attempts[-1]:
            case = _run(db, attempts[-1])
            answer = f"Job {job.name} did run for the slot of {_time(db, slot)}. {case.answer}"
            return _Case(answer, [*(run.ended for run in attempts if run), *case.positions])
        if any(item.slot == slot for item in job.owed):
            wait = _hindrance(db, job) or "it waits for room, or for the job's last run to end"
            return _Case(f"{denial} yet. The slot was put off, and is still owed: {wait}.", [job.changed])
        covering = "job = ? AND opened > ? AND first_slot <= ? AND last_slot >= ?"
        for skip in db.select(SKIPS, covering, (job.id, then.changed if then else 0, slot, slot), limit=1):
            return _skipped(db, job, skip, slot, denial)
    if then is None:
        return _Case(f"{denial}: it was only created at {_time(db, job.created_at)}.", [job.opened])
    if slot is None or slot < then.created_at:
        near = [at for at in (then.schedule.latest(time), then.schedule.after(time)) if at and at >= then.created_at]
        nearest = f" Its nearest slots: {' and '.join(_time(db, at) for at in near)}." if near else ""
        return _Case(
            f"{denial}: it had no slot then, as it was to run {then.schedule.reading}.{nearest}", [then.defined]
        )
    if job.next_at is None or job.next_at > slot:
        ahead = "its next time had already been set later than that"
        return _Case(f"{denial}: {_IDLE.get(then.status, ahead)}.", [then.defined, then.changed])
    if slot > db.now:
        return _Case(f"The slot of {_time(db, slot)} is still to come for job {job.name}.", [job.defined])
    wait = _hindrance(db, job) or "the scheduler has had no room for it, or has died or stalled (`cron status`)"
    return _Case(
        f"{denial}, and the slot is still open: {wait}.", [job.defined, *_pauses(db, job), *_services(db, db.position)]
    )


def _skipped(db: Reader, job: Job, skip: Skip, slot: int, denial: str) -> _Case:
    answer, positions = f"{denial}. The slot was skipped because {_SKIPPED[skip.reason]}", [skip.opened]
    if skip.reason == "overlap":
        for run in ledger.runs(db, job.id, before=skip.opened, limit=1):
            answer += f" (run {run.id[:8]}, claimed at {_time(db, run.claimed_at)})"
            positions += [run.opened, run.ended or 0]
    elif skip.reason == "paused":
        before = db.at(db.record(skip.opened, log.NO_TEXT).command - 1)
        positions += _pauses(before, before.get(JOBS, job.id) or job)
    elif skip.reason == "missed":
        answer += f" ({db.event(skip.opened, JobSkipped).rule}), {show_duration(skip.recorded_at - slot)} later"
        positions += _services(db, skip.opened)
        last = recovery.nodes(db, "serve", db.at(utc(slot)).position + 1, 1)
        positions += [at for node in last for at in (node.opened, node.changed)]
        if not last:
            answer += ". No `serve` had been started by then"
        elif (seen := last[0].last_seen_at) is not None and seen < slot:
            how = "had stopped" if last[0].status == "stopped" else "was lost, and last seen"
            answer += f". The `serve` before it {how} at {_time(db, seen)}"
    return _Case(f"{answer}.", positions)


def _hindrance(db: Reader, job: Job) -> str | None:
    if job.status != "scheduled":
        return _IDLE[job.status]
    if schedule.all_paused(db):
        return "every job is paused (`cron resume --all`)"
    if job.next_at is not None and job.next_at <= db.now and all(n.role != "serve" for n in recovery.live_nodes(db)):
        return "no `hermes-es serve` is running"
    return None


def _pauses(db: Reader, job: Job) -> list[int]:
    """The events that keep a job paused: its own, and the scheduler's."""
    last = "originator_id = ? AND topic = ? AND {position} + 0 <= ? ORDER BY originator_version DESC LIMIT 1"
    params = (CONTROL_ID, SchedulerPaused.topic, db.position)
    everything = log.where(db.sql, last, params, log.NO_TEXT) if schedule.all_paused(db) else []
    return [*filter(None, [job.paused]), *(record.position for record in everything)]


def _services(db: Reader, position: int) -> list[int]:
    """The start and the end of the last `serve` up to a position."""
    return [at for node in recovery.nodes(db, "serve", position + 1, 1) for at in (node.opened, node.changed)]


def _session(db: Reader, session: Session, ref: str) -> _Case:
    """For a session id that has ended, why it did. Otherwise the conversation's state, and its latest reset."""
    named = db.select(SESSION_IDS, "session_id = ? AND session = ?", (ref, session.id))
    if ended := [boundary for boundary in named if boundary.reason]:
        case = _reset(db, session, ended[0].opened)
        return _Case(case.answer, [named[0].opened, *case.positions])
    answer, positions = f"Session {session.key} is {session.status}", [session.opened, session.changed]
    answer += f", as {session.session_id}." if session.session_id else "."
    if session.status == "suspended" or session.resume_pending:
        marks = _marks(db, session, db.position)
        answer += f" {marks.answer}"
        positions += filter(None, marks.positions)
    if session.queue:
        answer += f" It has {counted(session.depth, 'waiting message')}."
    if session.holds:
        answer += f" The reset policy leaves it alone while it is held by {', '.join(h.name for h in session.holds)}."
    for boundary in sessions.boundaries(db, session.id, 2):
        positions.append(boundary.opened)
        if boundary.reason:
            case = _reset(db, session, boundary.opened)
            answer += f" {case.answer}"
            positions += filter(None, case.positions)
    return _Case(answer, positions)


def _reset(db: Reader, session: Session, position: int) -> _Case:
    record, event = db.record(position), db.event(position, SessionReset)
    answer = f"The session {event.session_id} was reset at {_time(db, event.occurred_at or record.at)} because "
    answer += _RESET.get(event.reason, f"of {event.reason}")
    if event.reason == "suspended":
        marks = _marks(db, session, position)
        return _Case(f"{answer}. {marks.answer}", [*marks.positions, position])
    if event.policy and event.active_at:
        idle = f"idle_minutes is {event.policy.idle_minutes:g}"
        limit = idle if event.reason == "idle" else f"at_hour is {event.policy.at_hour} in {event.tz}"
        answer += f": it had been idle for {show_duration(record.at - event.active_at)}, and {limit}"
    asked = [] if event.automatic else [record.command]
    return _Case(f"{answer}.", [*asked, position])


def _marks(db: Reader, session: Session, position: int) -> _Case:
    """The restarts that had marked or suspended a session by a position."""
    recent = _events(db, session.id, version_at(db.sql, session.id, position), _LOOK_BACK)
    marks = [record for record in recent if record.event.topic in ("session.suspended", "session.resume_pending")]
    if not marks and (mirrored := [record for record in recent if record.event.topic == "session.mirrored"]):
        return _Case("Hermes had marked it, and the mark was imported.", [mirrored[-1].position])
    if not marks:
        return _Case("The event that marked it lies further back: `log --session` with `--type session` shows it.", ())
    mark, positions = marks[-1].event, [marks[-1].position]
    if isinstance(mark, SessionSuspended) and mark.reason != "restart_loop":
        return _Case(f"It was suspended by {marks[-1].actor} ({mark.reason}).", positions)
    turns = queue.turns(db, session.id, marks[-1].position, _LOOK_BACK)
    cut = [turn for turn in turns if turn.status == "interrupted"][: min(mark.__dict__["restart_count"], _FEW)]
    positions += [at for turn in cut for at in (turn.opened, turn.changed)]
    if isinstance(mark, SessionSuspended):
        restarts = counted(mark.restart_count, "restart")
        answer = f"It was suspended because {restarts} in a row cut its turn short (recovery.max_restarts)."
        return _Case(answer, positions)
    return _Case(f"It {summary(mark, db.settings.tz)}. Its next successful reply clears that.", positions)


def _message(db: Reader, message: Message) -> _Case:
    session, positions = db.need(SESSIONS, message.session), [message.opened, message.changed]
    answer = f"Message {message.id[:8]} of session {session.key} is {message.status}."
    if message.superseded_by:
        answer += f" Message {message.superseded_by[:8]} overwrote it, and carries its text into the same turn."
        positions.append(db.need(MESSAGES, message.superseded_by).opened + 1)
    if message.status == "waiting":
        ahead = next((at for at, place in enumerate(session.queue) if message.id in place.messages), 0)
        answer += f" It is number {ahead + 1} in the queue, and the session is {session.status}."
    else:
        answer += f" The session {summary(db.record(message.changed).event, db.settings.tz)}."
    sent, deliveries = _deliveries(db, message.turn) if message.turn else ("", [])
    turn = db.get(TURNS, message.turn) if message.turn else None
    while turn and len(positions) < 4 * _FEW:
        positions += [turn.opened, turn.changed]
        turn = db.get(TURNS, turn.resumes) if turn.resumes else None
    return _Case(answer + sent, [*positions, *deliveries])


def _stream(db: Reader, view: View[Any], row: Any) -> _Case:
    last = summary(db.record(row.changed).event, db.settings.tz)
    answer = f"{_capital(Names(db).of(view, row.id))} is {row.status}. Its last event: it {last}."
    return _Case(answer, [row.opened, *(record.position for record in _events(db, row.id, row.version, _FEW))])


def _deliveries(db: Reader, work: str) -> tuple[str, list[int | None]]:
    found = outbox.of_work(db, work)[:_FEW]
    sentences = "".join(f" Its {delivery.kind} on {delivery.platform} is {delivery.status}." for delivery in found)
    return sentences, [at for delivery in found for at in (delivery.opened, delivery.error, delivery.changed)]


def _events(db: Reader, stream: str, version: int, most: int) -> Iterable[Record]:
    """The last few of a stream, up to a version."""
    condition = "originator_id = ? AND originator_version BETWEEN ? AND ? ORDER BY originator_version"
    return log.where(db.sql, condition, (stream, version - most + 1, version), log.NO_TEXT)


def _time(db: Reader, at: int) -> str:
    return show_time(at, db.settings.tz)


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
