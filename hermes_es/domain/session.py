"""The session machine: one conversation, with its session id, queue and turns. The rules are in `turns.py`.

One turn runs at a time (`busy`). A turn cut short by a restart leaves the session `interrupted` until a new turn takes
the same messages up again. A turn that is ended from outside leaves its `process` behind, and no turn starts until
that has been reaped. A `mirrored` session is a copy of one that Hermes may still be serving: nothing happens to it here
until it is activated.
"""

from typing import Literal, NamedTuple

from hermes_es.domain.address import Address
from hermes_es.domain.liveness import Process
from hermes_es.domain.machine import NEW, Changes, Event, Machine, Record, to
from hermes_es.domain.reset import ResetPolicy

ResumeReason = Literal["restart_interrupted", "shutdown_timeout", "restart_timeout"]
MessageKind = Literal["plain", "queued", "command"]


class Waiting(NamedTuple):
    """One place in the queue: a message, after those that it overwrote."""

    messages: tuple[str, ...]
    sender: str | None
    """Who may overwrite it. None for a /queue item, which nobody may."""


class Hold(NamedTuple):
    name: str
    process: Process | None


class Session(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    version: int = 0
    status: str = NEW
    key: str = ""
    identity: str = ""
    chat: str = ""
    secret: str = ""
    address: Address | None = None
    platform: str = ""
    chat_type: str = ""
    session_id: str | None = None
    previous_id: str | None = None
    started_at: int | None = None
    active_at: int | None = None
    """When a person last wrote or was answered. None in a session that nobody has used."""
    reset_reason: str | None = None
    was_auto_reset: bool = False
    reset_untold: bool = False
    """The user has yet to hear of the reset."""
    resume_pending: bool = False
    resume_reason: str | None = None
    restart_count: int = 0
    queue: tuple[Waiting, ...] = ()
    in_line: int = 0
    """The position since which it has waited for a turn. Writing again does not cost a session its place."""
    turn: str | None = None
    turn_messages: tuple[str, ...] = ()
    turns: int = 0
    node: str | None = None
    process: Process | None = None
    holds: tuple[Hold, ...] = ()
    agent_session: str | None = None
    mirrored: bool = False
    expired: bool = False
    """Hermes has ended this session id, and had not made the next one yet."""

    @property
    def depth(self) -> int:
        return sum(len(place.messages) for place in self.queue)


class SessionOpened(Event):
    """A conversation is seen for the first time."""

    topic = "session.opened"
    private = ("key", "chat", "identity", "secret", "address")
    folds_text = True
    platform: str
    chat_type: str
    key: str = ""
    chat: str = ""
    identity: str = ""
    secret: str = ""
    """Keys the ids of a chat's messages and senders, so that those tell nothing once it is erased."""
    address: Address | None = None

    def changes(self, session: Session, record: Record) -> Changes:
        return {**dict(self), "key": self.key or session.id}


class SessionStarted(Event):
    topic = "session.started"
    session_id: str
    occurred_at: int | None = None

    def changes(self, session: Session, record: Record) -> Changes:
        return {"session_id": self.session_id, "started_at": self.occurred_at or record.at}


class SessionTouched(Event):
    """A person wrote to a program that keeps the message itself. That program is handed any notice of a reset."""

    topic = "session.touched"
    occurred_at: int | None = None

    def changes(self, session: Session, record: Record) -> Changes:
        return {"active_at": self.occurred_at or record.at, "reset_untold": False}


class SessionReset(Event):
    """The session ends. `session.started` follows in the same command."""

    topic = "session.reset"
    session_id: str
    reason: str
    """idle, daily or suspended; or manual, which a person asked for. Hermes's own reasons are kept as they are."""
    automatic: bool
    notify: bool = False
    active_at: int | None = None
    policy: ResetPolicy | None = None
    tz: str | None = None
    occurred_at: int | None = None

    def changes(self, session: Session, record: Record) -> Changes:
        return {
            "previous_id": self.session_id,
            "session_id": None,
            "active_at": None,
            "reset_reason": self.reason,
            "was_auto_reset": self.automatic,
            "reset_untold": self.notify,
            "resume_pending": False,
            "resume_reason": None,
            "restart_count": 0,
            "turns": 0,
            "holds": (),
            "agent_session": None,
            "expired": False,
        }


class SessionResumePending(Event):
    topic = "session.resume_pending"
    reason: ResumeReason
    restart_count: int
    max_restarts: int
    last_seen_at: int | None = None
    recent: int | None = None

    def changes(self, session: Session, record: Record) -> Changes:
        return {"resume_pending": True, "resume_reason": self.reason, "restart_count": self.restart_count}


class SessionSuspended(Event):
    topic = "session.suspended"
    reason: Literal["restart_loop", "manual", "imported"]
    restart_count: int = 0
    max_restarts: int | None = None

    def changes(self, session: Session, record: Record) -> Changes:
        return {"resume_pending": False}


class SessionHeld(Event):
    """Background work keeps the session from being reset by policy."""

    topic = "session.held"
    name: str
    process: Process | None = None

    def changes(self, session: Session, record: Record) -> Changes:
        return {"holds": (*session.holds, Hold(self.name, self.process))}


class SessionReleased(Event):
    topic = "session.released"
    name: str

    def changes(self, session: Session, record: Record) -> Changes:
        return {"holds": tuple(hold for hold in session.holds if hold.name != self.name)}


class SessionMirrored(Event):
    """What Hermes's own files say of the session now. Each field is the state's field of that name."""

    topic = "session.mirrored"
    active_at: int | None = None
    was_auto_reset: bool = False
    reset_reason: str | None = None
    resume_pending: bool = False
    resume_reason: str | None = None
    restart_count: int = 0
    turns: int = 0
    agent_session: str | None = None
    expired: bool = False

    def changes(self, session: Session, record: Record) -> Changes:
        return {**dict(self), "mirrored": True}


class SessionActivated(Event):
    """From now on the conversation is served here, and no longer follows Hermes."""

    topic = "session.activated"

    def changes(self, session: Session, record: Record) -> Changes:
        return {"mirrored": False}


class SessionForgotten(Event):
    topic = "session.forgotten"

    def changes(self, session: Session, record: Record) -> Changes:
        blank = {"key": session.id, "identity": "", "chat": "", "secret": "", "address": None}
        return {**blank, "resume_pending": False, "holds": (), "active_at": None, "mirrored": False}


class MessageAccepted(Event):
    topic = "message.accepted"
    private = ("text", "user_id")
    message: str
    kind: MessageKind
    session_id: str | None = None
    sender: str | None = None
    text: str = ""
    user_id: str = ""

    def changes(self, session: Session, record: Record) -> Changes:
        if self.kind == "command":
            return {}
        queue = (*session.queue, Waiting((self.message,), self.sender))
        in_line = session.in_line if session.queue or session.turn else record.position
        return {"queue": queue, "in_line": in_line, "active_at": record.at}


class MessageSuperseded(Event):
    """The newest message takes the place of the one before it, and carries that one's text into its turn."""

    topic = "message.superseded"
    message: str
    by: str

    def changes(self, session: Session, record: Record) -> Changes:
        *ahead, old, new = session.queue
        return {"queue": (*ahead, Waiting(old.messages + new.messages, new.sender))}


class MessageAnswered(Event):
    """The gateway's own answer to a slash command."""

    topic = "message.answered"
    private = ("reply",)
    message: str
    session_id: str | None = None
    """The session that the command left."""
    reply: str = ""


class MessagesCleared(Event):
    topic = "message.cleared"
    messages: tuple[str, ...]
    reason: str

    def changes(self, session: Session, record: Record) -> Changes:
        return {"queue": ()}


class TurnEvent(Event):
    turn: str


class TurnStarted(TurnEvent):
    topic = "turn.started"
    messages: tuple[str, ...]
    session_id: str
    node: str
    resumes: str | None = None
    bound: int | None = None
    boot: str = ""
    mono: int = 0

    def changes(self, session: Session, record: Record) -> Changes:
        queue = session.queue if self.resumes else session.queue[1:]
        return {"turn": self.turn, "turn_messages": self.messages, "node": self.node, "queue": queue}


class TurnSpawned(TurnEvent):
    topic = "turn.spawned"
    process: Process

    def changes(self, session: Session, record: Record) -> Changes:
        return {"process": self.process}


class TurnProgressed(TurnEvent):
    topic = "turn.progressed"
    boot: str = ""
    mono: int = 0


class TurnInterrupted(TurnEvent):
    """Its node went away. The messages stay with the session, to be resumed."""

    topic = "turn.interrupted"
    messages: tuple[str, ...]
    reason: ResumeReason


class TurnEnd(TurnEvent):
    messages: tuple[str, ...]

    def changes(self, session: Session, record: Record) -> Changes:
        return {"turn": None, "turn_messages": (), "in_line": record.position}


class TurnCompleted(TurnEnd):
    topic = "turn.completed"
    private = ("reply", "notice")
    reply: str = ""
    notice: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    agent_session: str | None = None

    def changes(self, session: Session, record: Record) -> Changes:
        return {
            **super().changes(session, record),
            "process": None,
            "active_at": record.at,
            "turns": session.turns + 1,
            "reset_untold": False,
            "resume_pending": False,
            "resume_reason": None,
            "restart_count": 0,
            "agent_session": self.agent_session or session.agent_session,
        }


class TurnFailed(TurnEnd):
    topic = "turn.failed"
    private = ("error", "notice")
    reason: str
    error: str = ""
    notice: str = ""
    still_running: bool = False
    silence: int | None = None
    bound: int | None = None

    def changes(self, session: Session, record: Record) -> Changes:
        process = session.process if self.still_running else None
        return {**super().changes(session, record), "process": process, "reset_untold": False}


class TurnStopped(TurnEnd):
    topic = "turn.stopped"
    reason: str


class TurnLateResult(TurnEvent):
    """The reply of a turn that had already ended. It is kept, and not delivered."""

    topic = "turn.late_result"
    private = ("reply",)
    reply: str = ""


class TurnReaped(Event):
    topic = "turn.reaped"

    def changes(self, session: Session, record: Record) -> Changes:
        return {"process": None}


_ALWAYS = (MessageAccepted, MessageAnswered, TurnLateResult)
_IN_SESSION = (*_ALWAYS, MessageSuperseded, MessagesCleared, SessionTouched, SessionHeld, SessionReleased)
SESSION = Machine(
    "session",
    Session,
    {
        NEW: to(unstarted=[SessionOpened]),
        "unstarted": to(unstarted=_ALWAYS, idle=[SessionStarted], forgotten=[SessionForgotten]),
        "idle": to(
            idle=[SessionResumePending, SessionMirrored, SessionActivated, TurnReaped, *_IN_SESSION],
            busy=[TurnStarted],
            unstarted=[SessionReset],
            suspended=[SessionSuspended],
            forgotten=[SessionForgotten],
        ),
        "busy": to(
            busy=[TurnSpawned, TurnProgressed, *_IN_SESSION],
            idle=[TurnCompleted, TurnFailed, TurnStopped],
            interrupted=[TurnInterrupted],
        ),
        "interrupted": to(
            interrupted=[SessionResumePending, TurnReaped, *_IN_SESSION],
            busy=[TurnStarted],
            idle=[TurnFailed, TurnStopped],
        ),
        "suspended": to(
            suspended=[SessionMirrored, SessionActivated, TurnReaped, SessionReleased, *_ALWAYS],
            unstarted=[SessionReset],
            forgotten=[SessionForgotten],
        ),
        "forgotten": to(forgotten=[TurnReaped]),
    },
)
