"""`es.queue` and `es.turns`."""

import builtins
from datetime import datetime
from typing import Any

from hermes_es.api.calls import Calls, Mode, command, procedure, query, waiting
from hermes_es.api.recovery import sweep_if_due
from hermes_es.api.report import Report, when
from hermes_es.commands import sessions, turns
from hermes_es.domain.address import Address
from hermes_es.domain.capture import outcome_within
from hermes_es.domain.errors import validated
from hermes_es.domain.notices import join
from hermes_es.store.reader import Point, Reader
from hermes_es.store.transaction import Transaction
from projections import queue as view
from projections import sessions as session_view
from projections.queue import MESSAGES, TURNS, UNANSWERED, Message, Turn
from projections.sessions import SESSIONS


class Receipt(Report):
    """A message is on disk by the time its receipt is given."""

    id: str
    session_key: str
    session_id: str | None
    duplicate: bool


class MessageReport(Report):
    id: str
    session_key: str
    session_id: str | None
    status: str
    """waiting, running or interrupted; then answered, failed, stopped or cleared."""
    kind: str
    text: str
    accepted_at: datetime
    superseded_by: str | None
    """The later message that overwrote it, and whose turn carries its text."""
    turn: str | None
    reply: str | None
    notice: str | None
    """What the gateway itself tells the user: of a reset, or of a failure."""
    reason: str | None
    error: str | None
    position: int


class WaitingReport(Report):
    id: str
    session_key: str
    text: str
    kind: str
    place: int
    """0 is the slot, and the rest are the overflow."""
    overwritten: list[str]
    accepted_at: datetime
    position: int


class TurnReport(Report):
    id: str
    session_key: str
    session_id: str
    status: str
    reason: str | None
    messages: tuple[str, ...]
    resumes: str | None
    started_at: datetime
    progress_at: datetime | None
    finished_at: datetime | None
    input_tokens: int | None
    output_tokens: int | None
    node: str
    position: int


class TurnToTake(TurnReport):
    prompt: str
    """The notes, the overwritten texts and the message, as a command agent reads them."""
    message: str
    notes: list[str]
    overwritten: list[str]
    address: Address | None
    agent_session: str | None
    """What `complete` was last given in this session."""


class EndedTurn(TurnReport):
    text: str
    """What to send to the user: the reply or the failure, after any notice of a reset. Empty if it was stopped."""


def message_report(db: Reader, message: Message) -> MessageReport:
    records = db.records((message.opened, message.changed))
    end = {} if message.status in UNANSWERED else records[message.changed].event.__dict__
    return MessageReport(
        id=message.id,
        session_key=db.need(SESSIONS, message.session).key,
        session_id=message.session_id,
        status=message.status,
        kind=message.kind,
        text=records[message.opened].event.__dict__["text"],
        accepted_at=when(message.accepted_at),
        superseded_by=message.superseded_by,
        turn=message.turn,
        reply=end.get("reply"),
        notice=end.get("notice") or None,
        reason=end.get("reason"),
        error=end.get("error"),
        position=message.opened,
    )


def turn_report(db: Reader, turn: Turn) -> TurnReport:
    times = {name: when(getattr(turn, name)) for name in ("started_at", "progress_at", "finished_at")}
    key = db.need(SESSIONS, turn.session).key
    return TurnReport.model_validate({**turn._asdict(), **times, "session_key": key, "position": turn.opened})


def _to_take(db: Reader, turn: Turn) -> TurnToTake:
    request = turns.request(db, turn)
    return TurnToTake(
        **dict(turn_report(db, turn)),
        prompt=request.prompt,
        message=request.message,
        notes=list(request.notes),
        overwritten=list(request.overwritten),
        address=db.need(SESSIONS, turn.session).address,
        agent_session=request.agent_session,
    )


def _end(tx: Transaction, id: str, **outcome: Any) -> EndedTurn:
    """Only the call that really ends the turn is given its text, so a late or repeated one sends nothing."""
    was_running = tx.need(TURNS, id).status == "running"
    turn = turns.finish(tx, id, outcome_within(tx.settings.limits.output_bytes, **outcome))
    end = tx.records((turn.changed,))[turn.changed].event.__dict__ if was_running else {}
    return EndedTurn(**dict(turn_report(tx, turn)), text=join(end.get("notice", ""), end.get("reply", "")))


class Queue(Calls[Mode]):
    @command
    def send(
        self,
        tx: Transaction,
        /,
        text: str,
        *,
        platform: str = "api",
        chat_id: str | int = "default",
        message_id: str | int | None = None,
        **source: Any,
    ) -> Receipt:
        """Hand a person's message to the gateway. `source` may have `chat_type`, `user_id` and `thread_id`."""
        address = validated(Address, {"platform": platform, "chat_id": chat_id, **source})
        message, duplicate = sessions.accept(tx, address, text, None if message_id is None else str(message_id))
        session = tx.need(SESSIONS, message.session)
        session_id = message.session_id if duplicate else session.session_id
        return Receipt(id=message.id, session_key=session.key, session_id=session_id, duplicate=duplicate)

    @query
    def get(self, db: Reader, message: str, *, at: Point = None) -> MessageReport:
        """What became of a message."""
        db = db.at(at)
        return message_report(db, db.need(MESSAGES, message))

    @waiting
    def wait(self, db: Reader, message: str) -> tuple[MessageReport, bool, str]:
        found = db.need(MESSAGES, message)
        return message_report(db, found), found.status not in UNANSWERED, found.session

    @query
    def messages(
        self, db: Reader, key: str, *, before: int | None = None, limit: int | None = None, at: Point = None
    ) -> builtins.list[MessageReport]:
        """A conversation's messages, newest first."""
        db = db.at(at)
        return [
            message_report(db, message) for message in view.messages(db, session_view.find(db, key).id, before, limit)
        ]

    @query
    def list(
        self,
        db: Reader,
        key: str | None = None,
        *,
        after: int | None = None,
        limit: int | None = None,
        at: Point = None,
    ) -> builtins.list[WaitingReport]:
        """The messages that are waiting for a turn, oldest first."""
        db = db.at(at)
        rows = view.waiting(db, None if key is None else session_view.find(db, key).id, after, limit)
        owners = {id: db.need(SESSIONS, id) for id in {row.session for row in rows}}
        places = {
            place.messages[-1]: (index, place) for owner in owners.values() for index, place in enumerate(owner.queue)
        }
        reports = []
        for row in rows:
            index, place = places[row.id]
            *overwritten, text = turns.texts(db, place.messages)
            reports.append(
                WaitingReport(
                    id=row.id,
                    session_key=owners[row.session].key,
                    text=text,
                    kind=row.kind,
                    place=index,
                    overwritten=overwritten,
                    accepted_at=when(row.accepted_at),
                    position=row.opened,
                )
            )
        return reports


class Turns(Calls[Mode]):
    """For programs that answer messages themselves."""

    @procedure
    def next(self, key: str | None = None) -> TurnToTake | None:
        """Start the turn that has waited longest, or one session's. Turns that a crash interrupted come up again."""

        def begin(tx: Transaction) -> TurnToTake | None:
            node = self._wiring.node.ensure(tx)
            begun = (
                turns.begin_ready(tx, node, 1) if key is None else [turns.begin(tx, session_view.find(tx, key), node)]
            )
            return _to_take(tx, begun[0]) if begun and begun[0] else None

        sweep_if_due(self._wiring, self._door.actor)
        return self._execute(begin)

    @command
    def progress(self, tx: Transaction, turn: str) -> None:
        """Stamp a sign of life. It is refused once the turn has ended, as after /stop."""
        turns.stamp(tx, turn)

    @command
    def complete(
        self,
        tx: Transaction,
        turn: str,
        reply: str,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        agent_session: str | None = None,
    ) -> EndedTurn:
        """Send the user the `text` that comes back. If the turn has already ended, the reply is kept as a late one."""
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        return _end(tx, turn, output=reply, agent_session=agent_session, **usage)

    @command
    def fail(self, tx: Transaction, turn: str, error: str) -> EndedTurn:
        """Only the first line of `error` is in the `text` for the user."""
        return _end(tx, turn, reason="error", error=error)

    @query
    def history(self, db: Reader, turn: str) -> builtins.list[tuple[str, str]]:
        """The requests and replies before a turn in its session, oldest first."""
        return turns.history(db, db.need(TURNS, turn))

    @query
    def list(
        self,
        db: Reader,
        key: str | None = None,
        *,
        before: int | None = None,
        limit: int | None = None,
        at: Point = None,
    ) -> builtins.list[TurnReport]:
        """Newest first."""
        db = db.at(at)
        stream = None if key is None else session_view.find(db, key).id
        return [turn_report(db, turn) for turn in view.turns(db, stream, before, limit)]
