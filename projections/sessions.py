"""Sessions: one row for each conversation, and a note of each session id that began or ended in it."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, cast

from hermes_es.domain.errors import NotFound
from hermes_es.domain.machine import Record
from hermes_es.domain.session import SESSION, Session, SessionOpened, SessionReset, SessionStarted
from projections.view import Source, View, could_name, matching, named, own_position, states

READY = "(process IS NULL AND (status = 'interrupted' OR (status = 'idle' AND queue <> '[]')))"
WORKING = "(status = 'busy' OR process IS NOT NULL OR holds <> '[]')"
MARKED = "(resume_pending OR status = 'suspended')"
SESSIONS = states(
    "sessions",
    SESSION,
    opens=(SessionOpened,),
    indexes={
        "key": "(key)",
        "chat": "(chat, identity)",
        "active": "(active_at)",
        "ready": f"(in_line) WHERE {READY}",
        "working": f"(opened) WHERE {WORKING}",
        "marked": f"(opened) WHERE {MARKED}",
    },
    lasting=True,
)


class Boundary(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    version: int = 0
    session: str = ""
    session_id: str = ""
    at: int = 0
    reason: str | None = None
    """Why the session id ended, or None where it began."""


def _boundary(row: Boundary, record: Record) -> Boundary:
    event = cast(SessionStarted | SessionReset, record.event)
    place = (record.position, record.position, record.version)
    reason = event.reason if isinstance(event, SessionReset) else None
    return Boundary(row.id, *place, record.stream, event.session_id, event.occurred_at or record.at, reason)


_BOUNDARIES = (SessionStarted, SessionReset)
SESSION_IDS = View(
    "session_ids",
    Boundary,
    _BOUNDARIES,
    _boundary,
    own_position,
    opens=_BOUNDARIES,
    indexes={"session": "(session, opened)", "named": "(session_id)"},
)


def by_key(db: Source, key: str) -> Session | None:
    return next(iter(named(db, SESSIONS, "key", key)), None)


def by_identity(db: Source, chat: str, identity: str) -> Session | None:
    return next(iter(db.select(SESSIONS, "chat = ? AND identity = ?", (chat, identity))), None)


def chat_secret(db: Source, chat: str) -> str | None:
    return next((session.secret for session in db.select(SESSIONS, "chat = ?", (chat,), "chat", 1)), None)


def holders(db: Source, session_id: str) -> Sequence[str]:
    """The conversations that have had this session id. Hermes can give one id to several."""
    return db.column(SESSION_IDS, "session", "session_id = ?", (session_id,))


def find(db: Source, ref: str) -> Session:
    """A conversation by its key, or by any session id that it has had."""
    if could_name(ref):
        if session := by_key(db, ref) or db.get(SESSIONS, ref):
            return session
        for stream in holders(db, ref):
            return cast(Session, db.get(SESSIONS, stream))
    raise NotFound(f"there is no session {ref!r}")


def sessions(db: Source, before: int | None = None, limit: int | None = None) -> Sequence[Session]:
    """Newest first."""
    page = matching({"opened < ?": db.position + 1 if before is None else before})
    in_use = f"{page[0]} AND status <> 'forgotten' AND session_id IS NOT NULL"
    return db.among(*page).select(SESSIONS, in_use, page[1], "opened DESC", limit)


def boundaries(db: Source, session: str, limit: int | None = None) -> Sequence[Boundary]:
    """Newest first."""
    return db.select(SESSION_IDS, "session = ?", (session,), "opened DESC", limit)


def ready(db: Source, limit: int) -> Sequence[Session]:
    """Sessions whose next turn can start, the longest waiting first."""
    return db.select(SESSIONS, READY, order="in_line", limit=limit)


def working(db: Source) -> Sequence[Session]:
    """Sessions with a running turn, a process to reap or a hold."""
    return db.select(SESSIONS, WORKING)


def turns_of(db: Source, node: str) -> Sequence[str]:
    return db.column(SESSIONS, "turn", f"{WORKING} AND status = 'busy' AND node = ?", (node,))


def idle_since(
    db: Source, cutoff: int, only: dict[str, str], others_than: Mapping[str, Collection[str]], limit: int
) -> Sequence[Session]:
    """Sessions that nothing holds and nobody has used since `cutoff`, narrowed by platform and chat type."""
    where, params = matching({"active_at < ?": cutoff, **{f"{column} = ?": value for column, value in only.items()}})
    for column, values in others_than.items():
        where += f" AND {column} <> ?" * len(values)
        params += values
    where += " AND status = 'idle' AND queue = '[]' AND holds = '[]' AND NOT mirrored"
    return db.select(SESSIONS, where, params, "active_at", limit)
