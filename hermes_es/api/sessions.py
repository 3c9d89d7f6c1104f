"""`es.sessions`."""

import builtins
from collections.abc import Callable
from datetime import datetime
from typing import Any

from hermes_es.api.calls import Calls, Mode, command, procedure, query
from hermes_es.api.report import Report, when
from hermes_es.commands import sessions, turns
from hermes_es.domain import notices
from hermes_es.domain import turns as rules
from hermes_es.domain.address import Address
from hermes_es.domain.errors import Invalid, Refused, validated
from hermes_es.domain.session import Session, SessionTouched
from hermes_es.store.bulk import uncollected
from hermes_es.store.reader import Point, Reader
from hermes_es.store.transaction import Transaction
from projections import sessions as view
from projections.sessions import SESSIONS

_CALLBACK_HOLD = "has_active_processes"


class SessionReport(Report):
    key: str
    session_id: str | None
    previous_session_id: str | None
    platform: str
    chat_type: str
    state: str
    """idle, busy, interrupted or suspended."""
    started_at: datetime | None
    active_at: datetime | None
    was_auto_reset: bool
    reset_reason: str | None
    resume_pending: bool
    resume_reason: str | None
    suspended: bool
    restart_count: int
    turn: str | None
    turns: int
    waiting: int
    holds: tuple[str, ...]
    """Background work that keeps it from being reset by policy."""
    mirrored: bool
    """It follows a Hermes home, and neither resumes nor expires here."""
    position: int


class SessionToUse(SessionReport):
    notice: str | None
    """What to tell the user of a reset. Only the first lookup after it has one."""


class BoundaryReport(Report):
    session_id: str
    at: datetime
    change: str
    """started, or session_reset."""
    reason: str | None
    position: int


def session_report(session: Session) -> SessionReport:
    return SessionReport(
        key=session.key,
        session_id=session.session_id,
        previous_session_id=session.previous_id,
        platform=session.platform,
        chat_type=session.chat_type,
        state=session.status,
        started_at=when(session.started_at),
        active_at=when(session.active_at),
        was_auto_reset=session.was_auto_reset,
        reset_reason=session.reset_reason,
        resume_pending=session.resume_pending,
        resume_reason=session.resume_reason,
        suspended=session.status == "suspended",
        restart_count=session.restart_count,
        turn=session.turn,
        turns=session.turns,
        waiting=len(session.queue),
        holds=tuple(hold.name for hold in session.holds),
        mirrored=session.mirrored,
        position=session.opened,
    )


class Sessions(Calls[Mode]):
    """A conversation is named by its key, or by any session id that it has had."""

    @procedure
    def get_or_create(
        self,
        /,
        platform: str,
        chat_id: str | int,
        *,
        has_active_processes: Callable[[str], bool] | None = None,
        **source: Any,
    ) -> SessionToUse:
        """The session for a message that a person has just sent, reset first if that is due.

        `has_active_processes` is given the key. While it says yes, the policy resets nothing.
        """
        address = validated(Address, {"platform": platform, "chat_id": chat_id, **source})
        known = self._read(lambda db: sessions.lookup(db, address)) if has_active_processes else None
        held = has_active_processes(known.key) if has_active_processes and known else None

        def touch(tx: Transaction) -> SessionToUse:
            id = sessions.open_conversation(tx, address).id
            if held is not None:
                tx.decide(SESSIONS, id, rules.hold if held else rules.release, _CALLBACK_HOLD)
            session = sessions.renew(tx, tx.need(SESSIONS, id))
            notice = notices.reset_notice(session)
            report = session_report(tx.append(SESSIONS, id, SessionTouched()))
            return SessionToUse(**dict(report), notice=notice or None)

        return self._execute(touch)

    @command
    def reset(self, tx: Transaction, key: str) -> SessionReport:
        """As /new does: stop the turn, clear the queue and start a session. The next reply tells the user."""
        id = view.find(tx, key).id
        tx.decide(SESSIONS, id, rules.restart, sessions.new_session_id(tx), notify=True)
        return session_report(tx.need(SESSIONS, id))

    @command
    def suspend(self, tx: Transaction, key: str) -> SessionReport:
        """Stop the turn. The next message starts a new session."""
        id = view.find(tx, key).id
        tx.decide(SESSIONS, id, rules.suspend)
        turns.carry_on(tx, id)
        return session_report(tx.need(SESSIONS, id))

    @command
    def hold(self, tx: Transaction, key: str, name: str) -> SessionReport:
        """Report background work. The name is public: `forget` does not erase it."""
        if not (0 < len(name) <= 200 and name.isprintable()):
            raise Invalid("name: a hold's name is one line of 1 to 200 characters")
        session = view.find(tx, key)
        if session.status not in rules.IN_SESSION:
            raise Refused(f"session {key!r} is {session.status}, so there is nothing to hold")
        tx.decide(SESSIONS, session.id, rules.hold, name)
        return session_report(tx.need(SESSIONS, session.id))

    @command
    def release(self, tx: Transaction, key: str, name: str | None = None) -> SessionReport:
        """Let go of one hold, or of all."""
        id = view.find(tx, key).id
        tx.decide(SESSIONS, id, rules.release, name)
        return session_report(tx.need(SESSIONS, id))

    @query
    def get(self, db: Reader, key: str, *, at: Point = None) -> SessionReport:
        return session_report(view.find(db.at(at), key))

    @query
    def boundaries(
        self, db: Reader, key: str, *, limit: int | None = None, at: Point = None
    ) -> builtins.list[BoundaryReport]:
        """When each of a conversation's session ids began and ended, newest first."""
        db = db.at(at)
        return [
            BoundaryReport(
                session_id=row.session_id,
                at=when(row.at),
                change="session_reset" if row.reason else "started",
                reason=row.reason,
                position=row.opened,
            )
            for row in view.boundaries(db, view.find(db, key).id, limit)
        ]

    @query
    def list(
        self, db: Reader, *, before: int | None = None, limit: int | None = None, at: Point = None
    ) -> builtins.list[SessionReport]:
        """One for each key, newest first."""
        with uncollected():
            return [session_report(session) for session in view.sessions(db.at(at), before, limit)]
