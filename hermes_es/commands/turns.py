"""Starting and ending turns."""

from collections.abc import Callable, Sequence

from hermes_es.commands import deliveries, sessions
from hermes_es.domain import notices, turns
from hermes_es.domain.errors import Refused
from hermes_es.domain.liveness import outlived
from hermes_es.domain.machine import Event
from hermes_es.domain.run import Outcome
from hermes_es.domain.session import MessageAccepted, ResumeReason, Session, TurnCompleted, TurnFailed, TurnProgressed
from hermes_es.ports import Request
from hermes_es.store.reader import Reader
from hermes_es.store.transaction import Transaction
from projections import queue, recovery
from projections import sessions as view
from projections.queue import MESSAGES, TURNS, Turn
from projections.sessions import SESSIONS

History = Callable[[], Sequence[tuple[str, str]]]


def begin_ready(tx: Transaction, node: str, room: int) -> list[Turn]:
    """Start the turns that have waited longest."""
    started: list[Turn] = []
    if room > 0 and view.ready(tx, 1):
        # Sessions on their last try may have to wait, and must not keep those behind them waiting too.
        for session in view.ready(tx, room + recovery.waiting_after_restart(tx)):
            if len(started) < room and (turn := begin(tx, session, node)):
                started.append(turn)
    return started


def begin(tx: Transaction, session: Session, node: str) -> Turn | None:
    """Sessions on their last try go one at a time, so that a poisoned one does not get its neighbours suspended."""
    limit = tx.settings.recovery.max_restarts
    if turns.is_last_try(session, limit) and any(
        turns.is_last_try(other, limit) for other in recovery.running_after_restart(tx)
    ):
        return None
    id = tx.token()
    bound = tx.settings.liveness.patience().bound
    return tx.need(TURNS, id) if tx.decide(SESSIONS, session.id, turns.begin, id, node, bound, tx.moment) else None


def running(tx: Transaction, id: str) -> Session:
    """The session of a turn, which must still be running."""
    turn = tx.need(TURNS, id)
    if turn.status != "running":
        raise Refused(f"turn {id} has ended as {turn.status}")
    return tx.need(SESSIONS, turn.session)


def stamp(tx: Transaction, id: str) -> None:
    tx.append(SESSIONS, running(tx, id).id, TurnProgressed(turn=id, boot=tx.moment.boot, mono=tx.moment.mono))


def finish(tx: Transaction, id: str, outcome: Outcome, *, still_running: bool = False) -> Turn:
    turn = tx.need(TURNS, id)
    if turn.status != "completed":
        ended = tx.decide(
            SESSIONS, turn.session, lambda state: outlived(turns.finish(state, id, outcome), still_running)
        )
        _tell(tx, turn.session, ended)
    return tx.need(TURNS, id)


def judge(tx: Transaction, session: Session) -> None:
    if session.status == "busy" and session.turn:
        turn = tx.need(TURNS, session.turn)
        _tell(tx, session.id, tx.decide(SESSIONS, session.id, turns.judge, turn.silence(tx.moment), turn.bound))


def interrupt(tx: Transaction, stream: str, reason: ResumeReason) -> None:
    _tell(tx, stream, tx.decide(SESSIONS, stream, turns.interrupt, reason, tx.settings.recovery.max_restarts))
    carry_on(tx, stream)


def carry_on(tx: Transaction, stream: str) -> None:
    """A suspended session with waiting messages is replaced at once."""
    session = tx.need(SESSIONS, stream)
    if session.status == "suspended" and session.queue:
        sessions.renew(tx, session)


def request(db: Reader, turn: Turn, history: History = tuple) -> Request:
    """What the agent is asked in a turn that has just begun."""
    session = db.need(SESSIONS, turn.session)
    *overwritten, message = texts(db, turn.messages)
    return Request(
        session_id=turn.session_id,
        message=message,
        notes=notices.agent_notes(session, resumed=turn.resumes is not None),
        overwritten=overwritten,
        session_key=session.key,
        agent_session=session.agent_session,
        history=history,
    )


def texts(db: Reader, messages: Sequence[str]) -> list[str]:
    return [db.event(db.need(MESSAGES, id).opened, MessageAccepted).text for id in messages]


def history(db: Reader, turn: Turn, limit: int = 200) -> list[tuple[str, str]]:
    """The latest requests and replies before this turn in its session, oldest first, without erased ones."""
    pairs = [
        (notices.join(*texts(db, earlier.messages)), db.event(earlier.changed, TurnCompleted).reply)
        for earlier in reversed(queue.turns(db, turn.session, turn.opened, limit))
        if earlier.session_id == turn.session_id and earlier.status == "completed"
    ]
    return [(asked, reply) for asked, reply in pairs if asked]


def _tell(tx: Transaction, stream: str, events: Sequence[Event]) -> None:
    for event in events:
        if type(event) is TurnCompleted:
            deliveries.tell(tx, tx.need(SESSIONS, stream), "reply", notices.join(event.notice, event.reply), event.turn)
        elif type(event) is TurnFailed:
            deliveries.tell(tx, tx.need(SESSIONS, stream), "notice", event.notice, event.turn)
