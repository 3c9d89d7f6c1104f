"""Why a session was reset, marked or suspended, and what became of a message."""

from hermes_es.domain.session import Session, SessionReset, SessionSuspended
from hermes_es.domain.times import show_duration
from hermes_es.history.lines import counted, summary
from hermes_es.history.search import version_at
from hermes_es.history.why.case import FEW, Case, last_events, sent_by, shown
from hermes_es.store.reader import Reader
from projections import queue, sessions
from projections.queue import MESSAGES, TURNS, Message
from projections.sessions import SESSION_IDS, SESSIONS

_LOOK_BACK = 200
_RESET = {
    "idle": "nobody had used it for longer than the policy allows",
    "daily": "the policy's daily hour had passed since it was last used",
    "manual": "somebody asked for a new one",
    "suspended": "it had been suspended",
}


def of_session(db: Reader, session: Session, ref: str) -> Case:
    """For a session id that has ended, why it did. Otherwise the conversation's state, and its latest reset."""
    named = db.select(SESSION_IDS, "session_id = ? AND session = ?", (ref, session.id))
    if ended := [boundary for boundary in named if boundary.reason]:
        case = _reset(db, session, ended[0].opened)
        return Case(case.answer, [named[0].opened, *case.positions])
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
    return Case(answer, positions)


def _reset(db: Reader, session: Session, position: int) -> Case:
    record, event = db.record(position), db.event(position, SessionReset)
    answer = f"The session {event.session_id} was reset at {shown(db, event.occurred_at or record.at)} because "
    answer += _RESET.get(event.reason, f"of {event.reason}")
    if event.reason == "suspended":
        marks = _marks(db, session, position)
        return Case(f"{answer}. {marks.answer}", [*marks.positions, position])
    if event.policy and event.active_at:
        idle = f"idle_minutes is {event.policy.idle_minutes:g}"
        limit = idle if event.reason == "idle" else f"at_hour is {event.policy.at_hour} in {event.tz}"
        answer += f": it had been idle for {show_duration(record.at - event.active_at)}, and {limit}"
    asked = [] if event.automatic else [record.command]
    return Case(f"{answer}.", [*asked, position])


def _marks(db: Reader, session: Session, position: int) -> Case:
    """The restarts that had marked or suspended a session by a position."""
    recent = last_events(db, session.id, version_at(db.sql, session.id, position), _LOOK_BACK)
    marks = [record for record in recent if record.event.topic in ("session.suspended", "session.resume_pending")]
    if not marks and (mirrored := [record for record in recent if record.event.topic == "session.mirrored"]):
        return Case("Hermes had marked it, and the mark was imported.", [mirrored[-1].position])
    if not marks:
        return Case("The event that marked it lies further back: `log --session` with `--type session` shows it.", ())
    mark, positions = marks[-1].event, [marks[-1].position]
    if isinstance(mark, SessionSuspended) and mark.reason != "restart_loop":
        return Case(f"It was suspended by {marks[-1].actor} ({mark.reason}).", positions)
    turns = queue.turns(db, session.id, marks[-1].position, _LOOK_BACK)
    cut = [turn for turn in turns if turn.status == "interrupted"][: min(mark.__dict__["restart_count"], FEW)]
    positions += [at for turn in cut for at in (turn.opened, turn.changed)]
    if isinstance(mark, SessionSuspended):
        restarts = counted(mark.restart_count, "restart")
        answer = f"It was suspended because {restarts} in a row cut its turn short (recovery.max_restarts)."
        return Case(answer, positions)
    return Case(f"It {summary(mark, db.settings.tz)}. Its next successful reply clears that.", positions)


def of_message(db: Reader, message: Message) -> Case:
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
    sent, deliveries = sent_by(db, message.turn) if message.turn else ("", [])
    turn = db.get(TURNS, message.turn) if message.turn else None
    while turn and len(positions) < 4 * FEW:
        positions += [turn.opened, turn.changed]
        turn = db.get(TURNS, turn.resumes) if turn.resumes else None
    return Case(answer + sent, [*positions, *deliveries])
