"""The session machine's rules: resets, the queue, turns and restart recovery."""

from typing import Literal

from hermes_es.domain import notices
from hermes_es.domain.errors import Invalid, QueueFull, Refused
from hermes_es.domain.liveness import Process
from hermes_es.domain.machine import Event
from hermes_es.domain.reset import ResetPolicy
from hermes_es.domain.run import Outcome
from hermes_es.domain.session import (
    MessageAccepted,
    MessagesCleared,
    MessageSuperseded,
    ResumeReason,
    Session,
    SessionActivated,
    SessionHeld,
    SessionReleased,
    SessionReset,
    SessionResumePending,
    SessionStarted,
    SessionSuspended,
    TurnCompleted,
    TurnFailed,
    TurnInterrupted,
    TurnLateResult,
    TurnReaped,
    TurnStarted,
    TurnStopped,
)
from hermes_es.domain.times import Moment, show_duration

QueueMode = Literal["latest", "fifo", "interrupt"]
IN_SESSION = ("idle", "busy", "interrupted")
_COMMANDS = {"/new": "new", "/reset": "new", "/stop": "stop", "/status": "status", "/queue": "queue", "/q": "queue"}


def read_command(text: str) -> tuple[str | None, str]:
    """The slash command in a message, if any, and the text that goes with it. Unknown ones are for the agent."""
    words = text.split(None, 1)
    if not words:
        raise Invalid("the message is empty")
    command = _COMMANDS.get(words[0].lower().partition("@")[0])  # Telegram adds @bot in groups
    return (command, "".join(words[1:])) if command else (None, text)


def reset_trigger(session: Session, policy: ResetPolicy, now: int, tz: str) -> str | None:
    """Why the session must be replaced now. Unfinished or background work holds it against the policy."""
    if session.status == "suspended":
        return "suspended"
    if session.status != "idle" or session.queue or session.holds:
        return None
    trigger = None if session.active_at is None else policy.trigger(session.active_at, now, tz)
    return trigger or ("expired" if session.expired else None)


def activate(session: Session) -> list[Event]:
    """Take a mirrored session over. Whoever uses one here has chosen this gateway for it, so using it does so too."""
    return [SessionActivated()] if session.mirrored else []


def renew(session: Session, policy: ResetPolicy, now: int, tz: str, new_id: str) -> list[Event]:
    """Make sure that there is a session fit for a new message."""
    if session.session_id is None:
        return [SessionStarted(session_id=new_id)]
    reason = reset_trigger(session, policy, now, tz)
    if reason is None:
        return activate(session)
    reset = SessionReset(
        session_id=session.session_id,
        reason=reason,
        automatic=True,
        notify=policy.notify or reason == "suspended",
        active_at=session.active_at,
        policy=policy,
        tz=tz,
    )
    return [*activate(session), reset, SessionStarted(session_id=new_id)]


def restart(session: Session, new_id: str, notify: bool = False) -> list[Event]:
    """/new: drop all work and start a session, whatever holds the old one. `notify` a user who did not ask for it."""
    old = session.session_id
    ended = [SessionReset(session_id=old, reason="manual", automatic=False, notify=notify)] if old else []
    return [*activate(session), *stop(session, "reset"), *ended, SessionStarted(session_id=new_id)]


def stop(session: Session, reason: str) -> list[Event]:
    """End the turn and clear the queue. The session stays."""
    waiting = tuple(message for place in session.queue for message in place.messages)
    return [*_stop_turn(session, reason), *([MessagesCleared(messages=waiting, reason=reason)] if waiting else [])]


def suspend(session: Session) -> list[Event]:
    if session.status == "suspended":
        return []
    if session.status not in IN_SESSION:
        raise Refused(f"{session.key} has no session to suspend")
    suspended = SessionSuspended(reason="manual", restart_count=session.restart_count)
    return [*activate(session), *_stop_turn(session, "suspended"), suspended]


def enqueue(session: Session, message: MessageAccepted, mode: QueueMode, limit: int) -> list[Event]:
    if session.depth >= limit:
        raise QueueFull(f"this session already has {limit} waiting messages (limits.waiting_messages)")
    if message.kind == "plain" and mode == "interrupt" and session.status == "busy":
        return [message, *_stop_turn(session, "interrupted")]
    if message.kind == "plain" and mode == "latest" and session.queue and session.queue[-1].sender == message.sender:
        return [message, MessageSuperseded(message=session.queue[-1].messages[-1], by=message.message)]
    return [message]


def is_last_try(session: Session, max_restarts: int) -> bool:
    return session.restart_count > 0 and session.restart_count + 1 >= max_restarts


def begin(session: Session, turn: str, node: str, bound: int | None, now: Moment) -> list[Event]:
    """Start the next turn: the interrupted one again, or else the head of the queue."""
    resuming = session.status == "interrupted"
    if session.process or session.session_id is None or not (resuming or (session.status == "idle" and session.queue)):
        return []
    return [
        TurnStarted(
            turn=turn,
            messages=session.turn_messages if resuming else session.queue[0].messages,
            session_id=session.session_id,
            node=node,
            resumes=session.turn,
            bound=bound,
            boot=now.boot,
            mono=now.mono,
        )
    ]


def is_running(session: Session, turn: str) -> bool:
    return session.status == "busy" and session.turn == turn


def finish(session: Session, turn: str, outcome: Outcome) -> list[Event]:
    if not is_running(session, turn):
        late = outcome.output and not outcome.reason and session.status != "forgotten"
        return [TurnLateResult(turn=turn, reply=outcome.output)] if late else []
    if outcome.reason:
        return [_failed(session, outcome.reason, outcome.error)]
    return [
        TurnCompleted(
            turn=turn,
            messages=session.turn_messages,
            reply=outcome.output,
            notice=notices.reset_notice(session),
            input_tokens=outcome.input_tokens,
            output_tokens=outcome.output_tokens,
            agent_session=outcome.agent_session,
        )
    ]


def judge(session: Session, silence: int, bound: int | None) -> list[Event]:
    """Fail the turn of a live owner that has been silent past the bound."""
    if session.status != "busy" or bound is None or silence <= bound:
        return []
    failed = _failed(session, "owner_wedged", f"no sign of life for {show_duration(silence)}")
    return [failed.model_copy(update={"still_running": True, "silence": silence, "bound": bound})]


def interrupt(session: Session, reason: ResumeReason, max_restarts: int) -> list[Event]:
    """Count a restart against a running turn. At the limit the turn is given up and the session suspended."""
    if session.status != "busy" or session.turn is None:
        return []
    count = session.restart_count + 1
    events: list[Event] = [
        TurnInterrupted(turn=session.turn, messages=session.turn_messages, reason=reason),
        SessionResumePending(reason=reason, restart_count=count, max_restarts=max_restarts),
    ]
    if count < max_restarts:
        return events
    failed = _failed(session, "suspended", notices.given_up(count)).model_copy(update={"still_running": True})
    return [*events, failed, SessionSuspended(reason="restart_loop", restart_count=count, max_restarts=max_restarts)]


def mark_recent(session: Session, last_seen_at: int, recent: int, max_restarts: int) -> list[Event]:
    """After a crash, note it on a session that was in use just before. That costs no agent call and no count."""
    if session.status != "idle" or session.resume_pending or (session.active_at or 0) < last_seen_at - recent:
        return []
    return [
        SessionResumePending(
            reason="restart_interrupted",
            restart_count=session.restart_count,
            max_restarts=max_restarts,
            last_seen_at=last_seen_at,
            recent=recent,
        )
    ]


def reap(session: Session, process: Process | None) -> list[Event]:
    return [TurnReaped()] if process and session.process == process and session.status != "busy" else []


def hold(session: Session, name: str, process: Process | None = None) -> list[Event]:
    if session.status not in IN_SESSION or any(held.name == name for held in session.holds):
        return []
    return [SessionHeld(name=name, process=process)]


def release(session: Session, name: str | None = None) -> list[Event]:
    """Let go of one hold, or of all."""
    return [SessionReleased(name=held.name) for held in session.holds if name in (None, held.name)]


def _stop_turn(session: Session, reason: str) -> list[Event]:
    return [TurnStopped(turn=session.turn, messages=session.turn_messages, reason=reason)] if session.turn else []


def _failed(session: Session, reason: str, error: str) -> TurnFailed:
    notice = notices.join(notices.reset_notice(session), notices.turn_failed(reason, error))
    return TurnFailed(
        turn=session.turn or "", messages=session.turn_messages, reason=reason, error=error, notice=notice
    )
