"""What the gateway itself says to users and to agents."""

from hermes_es.domain.session import Session

QUEUE_USAGE = "Usage: /queue TEXT. Each queued text gets a turn of its own, in order."
DUPLICATE = "[Possible duplicate: this may have reached you already.]"
INTERRUPTED = (
    "[Note: your work on the request below was interrupted by a restart. Your last action may or may not have "
    "happened, so check before repeating it. Then finish the request.]"
)
_RESET_CAUSES = {
    "idle": "it had been idle",
    "daily": "of the daily reset",
    "suspended": "it was suspended",
    "manual": "an operator asked for a new one",
    "expired": "it had expired",
}


def join(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def reset_notice(session: Session) -> str:
    if not session.reset_untold:
        return ""
    return f"Session has been reset because {_cause(session)}. The previous session was {session.previous_id}."


def turn_failed(reason: str, error: str) -> str:
    """Only the first line goes to the chat: the rest is the agent's own stderr, which is for the operator."""
    summary = error.partition("\n")[0][:300]
    return summary if reason == "suspended" else f"Your message could not be answered: {summary}"


def given_up(restarts: int) -> str:
    return (
        f"This session is suspended: the service restarted {restarts} times in a row while working on your message, "
        "so it will not be tried again. Your next message starts a new session."
    )


def stopped(before: Session) -> str:
    turn = "Stopped the turn." if before.turn else "No turn was running."
    return turn + _cleared(before)


def started(before: Session, session_id: str | None) -> str:
    return f"Session has been reset. The new session is {session_id}." + _cleared(before)


def status(session: Session) -> str:
    if session.session_id is None:
        return "No session yet. Your first message starts one."
    facts = [
        f"Session {session.session_id} is {session.status}.",
        f"Turns: {session.turns}.",
        f"Waiting: {session.depth}.",
    ]
    if session.resume_pending:
        facts.append(f"Interrupted by a restart ({session.resume_reason}).")
    if session.holds:
        facts.append("Background work is keeping it from being reset.")
    return " ".join(facts)


def agent_notes(session: Session, resumed: bool) -> tuple[str, ...]:
    """What the agent must know before it reads the message."""
    notes = []
    if session.was_auto_reset and session.turns == 0:
        notes.append(f"[Note: the session was reset because {_cause(session)}. Earlier messages are not available.]")
    if resumed:
        notes.append(INTERRUPTED)
    elif session.resume_pending:
        notes.append("[Note: the service went through a restart since your last reply.]")
    return tuple(notes)


def _cause(session: Session) -> str:
    return _RESET_CAUSES.get(session.reset_reason or "", f"of {session.reset_reason}")


def _cleared(before: Session) -> str:
    return f" Cleared {before.depth} waiting message{'s' * (before.depth != 1)}." if before.depth else ""
