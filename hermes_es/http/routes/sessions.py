"""`/api/sessions`. A conversation is named by its key, or by any session id that it has had."""

from hermes_es.api.sessions import BoundaryReport, SessionReport, session_report
from hermes_es.http.params import At, Before, Es, Limit, Page, Write, area
from hermes_es.http.writes import row_answer
from projections.sessions import SESSIONS

router = area("sessions")
_SESSION = row_answer(SESSIONS, lambda db, session: session_report(session))


@router.get("/sessions")
async def list_sessions(es: Es, page: Page, before: Before = None, at: At = None) -> list[SessionReport]:
    """One for each key, newest first."""
    return page.cut(await es.sessions.list(before=before, limit=page.limit, at=at), "before")


@router.get("/sessions/{key:path}")
async def get_session(es: Es, key: str, at: At = None) -> SessionReport:
    return await es.sessions.get(key, at=at)


@router.get("/session-ids")
async def list_session_ids(es: Es, session: str, limit: Limit = 100, at: At = None) -> list[BoundaryReport]:
    """When a conversation's latest session ids began and ended, newest first."""
    return await es.sessions.boundaries(session, limit=limit, at=at)


@router.post("/sessions/{key:path}/reset")
async def reset_session(write: Write, key: str) -> SessionReport:
    """As /new does: stop the turn, clear the queue and start a session."""
    return await write(lambda es: es.sessions.reset(key), _SESSION)


@router.post("/sessions/{key:path}/suspend")
async def suspend_session(write: Write, key: str) -> SessionReport:
    """Stop the turn. The next message starts a new session."""
    return await write(lambda es: es.sessions.suspend(key), _SESSION)


@router.post("/sessions/{key:path}/release")
async def release_session(write: Write, key: str) -> SessionReport:
    """Let go of the holds that keep it from being reset by policy."""
    return await write(lambda es: es.sessions.release(key), _SESSION)
