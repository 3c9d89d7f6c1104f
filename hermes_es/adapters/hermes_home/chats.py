"""Hermes's sessions: the routing entries with their markers, the rows of past ids, and the replies it still owes."""

import json
from collections import defaultdict
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field

from hermes_es.adapters.hermes_home.cron import Time
from hermes_es.adapters.hermes_home.files import Fields, Source, Tables, given
from hermes_es.domain.address import Address, Conversation, Word, conversation_of
from hermes_es.domain.errors import Invalid
from hermes_es.domain.mirror import Chat, Span, Unsent
from hermes_es.domain.session import SessionMirrored
from hermes_es.domain.times import instant

STATE, INDEX, COUNTS = "state.db", "sessions/sessions.json", ".restart_failure_counts"
_ACCIDENTS = (None, "agent_close", "ws_orphan_reap", "compression")
"""Ends after which Hermes goes on with the conversation."""


class _Entry(BaseModel):
    session_id: Word
    created_at: Time
    updated_at: Time
    origin: dict[str, Any] | None = None
    was_auto_reset: bool = False
    auto_reset_reason: Word | None = None
    expiry_finalized: bool = False
    suspended: bool = False
    resume_pending: bool = False
    resume_reason: Word | None = None
    restart_count: Annotated[int, Field(ge=0, le=10**6)] = 0


class _Row(BaseModel):
    id: Word
    started_at: Time
    ended_at: Time | None = None
    end_reason: Word | None = None
    expiry_finalized: bool = False
    origin_json: str = "null"
    source: str = ""
    chat_id: str = ""
    chat_type: str = "dm"
    thread_id: str = ""
    user_id: str = ""

    @property
    def span(self) -> Span:
        reason = self.end_reason
        if reason == "session_reset":  # /new, or the expiry watcher
            reason = "expired" if self.expiry_finalized else "manual"
        return Span(self.id, instant(self.started_at), instant(self.ended_at) if self.ended_at else None, reason)

    @property
    def origin(self) -> Fields:
        return given(json.loads(self.origin_json)) or {**dict(self), "platform": self.source}


class Chats(NamedTuple):
    chats: list[Chat]
    unsent: list[Unsent]


def read_chats(source: Source, message_limit: int) -> Chats:
    entries = {key: entry for key, entry in given(source.document(INDEX)).items() if not key.startswith("_")}
    counts = given(source.document(COUNTS))
    rows: defaultdict[str, list[_Row]] = defaultdict(list)
    chats: dict[Conversation, Chat] = {}
    with source.database(STATE) as tables:
        for fields in tables.rows("gateway_routing", "ORDER BY updated_at"):  # a moved home has stale scopes too
            with source.item(f"session {fields.get('session_key')}"):
                entries[str(fields.get("session_key"))] = json.loads(str(fields.get("entry_json")))
        for fields in tables.rows("sessions", "ORDER BY started_at", only={*_Row.model_fields, "session_key"}):
            if key := fields.get("session_key"):
                with source.item(f"session id {fields.get('id')}"):
                    row = _Row.model_validate(fields)
                    rows[str(key)].append(row)
        for key in {**entries, **rows}:
            with source.item(f"session {key}"):
                fields = given(entries[key]) if key in entries else _pruned_entry(tables, rows[key][-1])
                entry = _Entry.model_validate({**fields, "restart_count": counts.get(key, 0)})
                chat = _chat(tables, key, entry, rows[key])
                if chats.setdefault(chat.parts, chat) is not chat:
                    raise Invalid(f"it is the same conversation as {chats[chat.parts].key}")
                if len(chat.unanswered.encode()) > message_limit:
                    chats[chat.parts] = chat._replace(unanswered="")
                    source.leave_out(f"the unfinished turn of {key}", "it is over limits.message_bytes")
                if fields.get("model_override"):
                    source.leave_out(f"model_override of session {key}", "the agent chooses its model")
        if tables.value("1", "messages", "LIMIT 1"):
            source.leave_out("transcripts", "they stay in Hermes, which goes on with them if it is your agent")
        return Chats(list(chats.values()), _unsent(source, tables))


def _pruned_entry(tables: Tables, row: _Row) -> Fields:
    """Hermes drops the entries of old sessions and keeps their rows."""
    last = tables.value("max(timestamp)", "messages", "WHERE session_id = ?", row.id)
    return {"session_id": row.id, "created_at": row.started_at, "updated_at": last or row.started_at}


def _chat(tables: Tables, key: str, entry: _Entry, rows: list[_Row]) -> Chat:
    own = next((row for row in rows if row.id == entry.session_id), None)
    present = own.span if own else Span(entry.session_id, instant(entry.created_at))
    past = [row.span for row in rows if row is not own and (row.ended_at or row.span.started_at < present.started_at)]
    origin = entry.origin or (rows[-1].origin if rows else None)
    if not origin:
        raise Invalid("it has no origin, so nothing says which chat it belongs to")
    address = Address.model_validate({name: origin[name] for name in given(origin).keys() & Address.model_fields})
    asked = tables.value("count(*)", "messages", "WHERE session_id = ? AND role = 'user'", entry.session_id) or 0
    markers = SessionMirrored(
        active_at=instant(entry.updated_at),
        was_auto_reset=entry.was_auto_reset,
        reset_reason=entry.auto_reset_reason,
        resume_pending=entry.resume_pending,
        resume_reason=entry.resume_reason,
        restart_count=entry.restart_count,
        turns=asked,
        agent_session=entry.session_id if asked else None,
        expired=entry.expiry_finalized or present.reason not in _ACCIDENTS,
    )
    unanswered = _unanswered(tables, entry.session_id) if entry.resume_pending else ""
    return Chat(key, address, _parts(key, address), (*past, present), markers, entry.suspended, unanswered)


def _parts(key: str, address: Address) -> Conversation:
    """Keys cannot be parsed, and Hermes's rules may have changed since this one was made. So try each rule."""
    if not (key.isprintable() and key.startswith("agent:") and len(key) < 4096):
        raise Invalid("that is not a session key")
    profile = key.split(":")[1]
    tried = [
        conversation_of(address, group_per_user=group, thread_per_user=thread, profile=profile)
        for group, thread in ((True, False), (True, True), (False, False))
    ]
    return next((parts for parts in tried if parts.key == key), tried[0])


def _unanswered(tables: Tables, session_id: str) -> str:
    """Hermes also marks chats that were merely recent. Only the transcript shows whether a turn was cut short."""
    for message in tables.rows("messages", "WHERE session_id = ? ORDER BY id DESC", session_id):
        role, text = message.get("role"), str(message.get("content", ""))
        if message.get("active", 1) and role == "assistant" and not message.get("tool_calls"):
            break
        if message.get("active", 1) and role == "user" and text.strip():
            return text
    return ""


def _unsent(source: Source, tables: Tables) -> list[Unsent]:
    unsent = []
    for row in tables.rows("delivery_obligations", "WHERE state NOT IN ('delivered', 'abandoned') ORDER BY created_at"):
        with source.item(f"reply {row.get('obligation_id')}"):
            target = Address.model_validate({name: row.get(name) for name in ("platform", "chat_id", "thread_id")})
            id, key, text = (str(row.get(name, "")) for name in ("obligation_id", "session_key", "content"))
            unsent.append(Unsent(id, key, target, text))
    return unsent
