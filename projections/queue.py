"""The queue: what became of every message, and the turns that answered them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from hermes_es.domain.machine import Changes, Event, Record, advance
from hermes_es.domain.session import (
    MessageAccepted,
    MessageAnswered,
    MessagesCleared,
    MessageSuperseded,
    TurnCompleted,
    TurnEvent,
    TurnFailed,
    TurnInterrupted,
    TurnProgressed,
    TurnStarted,
    TurnStopped,
)
from hermes_es.domain.times import Moment
from projections.view import Source, View, matching

UNANSWERED = ("waiting", "running", "interrupted")
_WAITING = "status = 'waiting' AND superseded_by IS NULL"
_MESSAGE_STATUS: dict[type[Event], str] = {
    MessageAccepted: "waiting",
    MessageSuperseded: "waiting",
    MessageAnswered: "answered",
    MessagesCleared: "cleared",
    TurnStarted: "running",
    TurnInterrupted: "interrupted",
    TurnCompleted: "answered",
    TurnFailed: "failed",
    TurnStopped: "stopped",
}
_TURN_STATUS: dict[type[Event], str] = {
    TurnStarted: "running",
    TurnProgressed: "running",
    TurnInterrupted: "interrupted",
    TurnCompleted: "completed",
    TurnFailed: "failed",
    TurnStopped: "stopped",
}


class Message(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    """The text is in the event at `opened`; once the message has ended, the reply is in this one."""
    version: int = 0
    status: str = ""
    session: str = ""
    session_id: str | None = None
    kind: str = ""
    accepted_at: int = 0
    superseded_by: str | None = None
    turn: str | None = None


class Turn(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    version: int = 0
    status: str = ""
    session: str = ""
    session_id: str = ""
    messages: tuple[str, ...] = ()
    node: str = ""
    resumes: str | None = None
    bound: int | None = None
    started_at: int = 0
    progress_at: int | None = None
    finished_at: int | None = None
    boot: str = ""
    mono: int = 0
    reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    def silence(self, now: Moment) -> int:
        return now.since(Moment(self.progress_at or self.started_at, self.boot, self.mono))


_TURN_FIELDS = {kind: [name for name in kind.model_fields if name in Turn._fields] for kind in _TURN_STATUS}


def _messages(record: Record) -> Sequence[str]:
    event: Any = record.event
    return (event.message,) if "message" in event.__dict__ else cast(Sequence[str], event.messages)


def _fold_message(row: Message, record: Record) -> Message:
    event: Any = record.event
    kind, changes = type(event), Changes()
    if kind is MessageAccepted:
        changes = {"session": record.stream, "accepted_at": record.at}
        changes |= {"kind": event.kind, "session_id": event.session_id}
    elif kind is TurnStarted:
        changes = {"turn": event.turn, "session_id": event.session_id}
    elif kind is MessageAnswered:
        changes = {"session_id": event.session_id}
    elif kind is MessageSuperseded:
        changes = {"superseded_by": event.by}
    return advance(row, record, _MESSAGE_STATUS[kind], changes)


def _fold_turn(row: Turn, record: Record) -> Turn:
    """A turn takes over each field of its events that it has a column for. One that was interrupted stays so."""
    if row.finished_at is not None:
        return row
    kind = type(record.event)
    data = record.event.__dict__
    changes = {name: data[name] for name in _TURN_FIELDS[kind]}
    if kind is TurnStarted:
        changes |= {"session": record.stream, "started_at": record.at}
    else:
        changes["progress_at" if kind is TurnProgressed else "finished_at"] = record.at
    return advance(row, record, _TURN_STATUS[kind], changes)


MESSAGES = View(
    "messages",
    Message,
    _MESSAGE_STATUS,
    _fold_message,
    _messages,
    opens=(MessageAccepted,),
    indexes={"session": "(session, opened)", "waiting": f"(opened) WHERE {_WAITING}"},
    fixed=("session",),
)
TURNS = View(
    "turns",
    Turn,
    _TURN_STATUS,
    _fold_turn,
    lambda record: (cast(TurnEvent, record.event).turn,),
    opens=(TurnStarted,),
    indexes={"session": "(session, opened)"},
    fixed=("session",),
)


def waiting(
    db: Source, session: str | None = None, after: int | None = None, limit: int | None = None
) -> Sequence[Message]:
    """The messages that will each get a turn, oldest first."""
    where, params = matching({"opened > ?": after or 0, "session || '' = ?": session})  # not by the session's index
    return db.select(MESSAGES, f"{_WAITING} AND {where}", params, limit=limit)


def messages(db: Source, session: str, before: int | None = None, limit: int | None = None) -> Sequence[Message]:
    """Newest first."""
    return db.select(MESSAGES, *matching({"session = ?": session, "opened < ?": before}), "opened DESC", limit)


def turns(
    db: Source, session: str | None = None, before: int | None = None, limit: int | None = None
) -> Sequence[Turn]:
    """Newest first."""
    return db.select(TURNS, *matching({"session = ?": session, "opened < ?": before}), "opened DESC", limit)
