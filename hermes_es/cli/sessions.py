"""`session`, `queue` and `recovery`."""

import click

from hermes_es.api.sessions import SessionReport
from hermes_es.cli import options
from hermes_es.cli.options import Command, Group, connect
from hermes_es.cli.render import answer, details, local_time, print_json, say, table


@click.group("session", cls=Group)
def session_command() -> None:
    """Chat sessions. One is named by its key, or by any session id that it has had."""


@session_command.command("list")
@options.limit(None)
@options.at
@options.as_json
def list_sessions(limit: int | None, at: str | None, as_json: bool) -> None:
    """List sessions, one for each key."""
    es = connect()
    sessions, tz = es.sessions.list(limit=limit, at=at), es.wiring.settings.tz
    if as_json:
        print_json(sessions)
        return
    rows = [
        (s.key, s.session_id, s.state, local_time(s.active_at, tz), s.turns, s.waiting or "", _marks(s))
        for s in sessions
    ]
    table(("KEY", "SESSION", "STATE", f"ACTIVE ({tz})", "TURNS", "WAITING", "MARKS"), rows, "No sessions yet.")


@session_command.command()
@click.argument("key")
@options.limit(10)
@options.at
@options.as_json
def show(key: str, limit: int, at: str | None, as_json: bool) -> None:
    """Show a session, with its latest resets and messages."""
    es = connect()
    session, tz = es.sessions.get(key, at=at), es.wiring.settings.tz
    resets = [boundary for boundary in es.sessions.boundaries(key, limit=2 * limit, at=at) if boundary.reason]
    messages = es.queue.messages(key, limit=limit, at=at)
    if as_json:
        print_json({**dict(session), "resets": resets, "messages": messages})
        return
    details(
        [
            ("Key", session.key),
            ("Session", session.session_id),
            ("State", session.state),
            ("Started", local_time(session.started_at, tz)),
            ("Active", local_time(session.active_at, tz)),
            ("Marks", _marks(session)),
            ("Held by", ", ".join(session.holds)),
            (
                "Resets",
                "\n".join(f"{local_time(reset.at, tz)}  {reset.session_id} ended: {reset.reason}" for reset in resets),
            ),
        ]
    )
    say()
    rows = [
        (m.id[:8], local_time(m.accepted_at, tz), m.status, m.text, m.reply or m.notice) for m in reversed(messages)
    ]
    table(("MESSAGE", f"WHEN ({tz})", "STATUS", "TEXT", "REPLY"), rows, "No messages.")


@session_command.command()
@click.argument("key")
@options.as_json
def reset(key: str, as_json: bool) -> None:
    """Stop the turn, clear the queue and start a new session, as /new does."""
    session = connect().sessions.reset(key)
    answer(session, as_json, f"Reset {session.key}. The new session is {session.session_id}.")


@session_command.command()
@click.argument("key")
@options.as_json
def suspend(key: str, as_json: bool) -> None:
    """Stop the turn. The next message starts a new session, and its user is told."""
    session = connect().sessions.suspend(key)
    answer(session, as_json, f"Suspended {session.key}.")


@session_command.command()
@click.argument("key")
@options.as_json
def release(key: str, as_json: bool) -> None:
    """Let the reset policy apply again, although background work is holding the session."""
    session = connect().sessions.release(key)
    answer(session, as_json, f"Nothing holds {session.key} now.")


@click.command("queue", cls=Command)
@click.argument("key", required=False)
@options.at
@options.as_json
def queue_command(key: str | None, at: str | None, as_json: bool) -> None:
    """List the messages that are waiting for a turn."""
    es = connect()
    waiting, tz = es.queue.list(key, at=at), es.wiring.settings.tz
    if as_json:
        print_json(waiting)
        return
    rows = [
        (
            m.session_key,
            f"overflow {m.place}" if m.place else "slot",
            m.id[:8],
            local_time(m.accepted_at, tz),
            len(m.overwritten) or "",
            m.text,
        )
        for m in waiting
    ]
    table(("KEY", "PLACE", "MESSAGE", f"SINCE ({tz})", "OVERWROTE", "TEXT"), rows, "No message is waiting.")


@click.command("recovery", cls=Command)
@options.at
@options.as_json
def recovery_command(at: str | None, as_json: bool) -> None:
    """List the sessions that are marked resume_pending or suspended."""
    marked = connect().recovery.list(at=at)
    if as_json:
        print_json(marked)
        return
    rows = [
        (s.key, s.session_id, "suspended" if s.suspended else "resume_pending", s.resume_reason, s.restart_count)
        for s in marked
    ]
    table(("KEY", "SESSION", "MARK", "REASON", "RESTARTS"), rows, "No session is marked.")


def _marks(session: SessionReport) -> str:
    marks = {
        f"resume_pending ({session.resume_reason})": session.resume_pending,
        f"restarts: {session.restart_count}": session.restart_count,
        f"auto-reset ({session.reset_reason})": session.was_auto_reset,
        "held": session.holds,
        "mirrored": session.mirrored,
    }
    return ", ".join(text for text, shown in marks.items() if shown)
