"""Conversations: opening them, taking messages in, and resetting them."""

from collections.abc import Collection, Mapping
from itertools import count

from hermes_es.commands import deliveries
from hermes_es.domain import notices, turns
from hermes_es.domain.address import Address, Conversation, conversation_of
from hermes_es.domain.errors import Invalid, TooLarge
from hermes_es.domain.machine import derive_id
from hermes_es.domain.reset import ResetPolicy
from hermes_es.domain.session import MessageAccepted, MessageAnswered, Session, SessionOpened
from hermes_es.domain.times import local
from hermes_es.store.reader import Reader
from hermes_es.store.transaction import Transaction
from projections import sessions as view
from projections.queue import MESSAGES, Message
from projections.sessions import SESSIONS

_EXPIRE_BATCH = 500
_MOST_ID_BYTES = 2000  # PostgreSQL cannot index much more, and would fail the whole commit
_ID_CHARACTERS = 1024


def conversation(db: Reader, source: Address) -> Conversation:
    rules = db.settings.sessions
    return conversation_of(
        source,
        group_per_user=rules.group_sessions_per_user,
        thread_per_user=rules.thread_sessions_per_user,
        profile=rules.profile,
    )


def lookup(db: Reader, source: Address) -> Session | None:
    parts = conversation(db, source)
    return view.by_identity(db, parts.chat_key, parts.identity)


def open_conversation(tx: Transaction, source: Address) -> Session:
    """The stream of the conversation that this source belongs to, begun if need be."""
    return lookup(tx, source) or begin_conversation(tx, source, conversation(tx, source))


def begin_conversation(tx: Transaction, source: Address, parts: Conversation, key: str | None = None) -> Session:
    if len((parts.chat_key + parts.identity).encode(errors="replace")) > _MOST_ID_BYTES:
        raise TooLarge(
            f"the ids of the chat, thread and user are too long: together they may fill {_MOST_ID_BYTES} bytes"
        )
    keys = ((key or parts.key) + (f"#{number}" if number > 1 else "") for number in count(1))
    opened = SessionOpened(
        platform=source.platform,
        chat_type=source.chat_type,
        key=next(key for key in keys if view.by_key(tx, key) is None),
        chat=parts.chat_key,
        identity=parts.identity,
        secret=view.chat_secret(tx, parts.chat_key) or tx.token(16),
        address=source,
    )
    return tx.open(SESSIONS, tx.token(), opened)


def renew(tx: Transaction, session: Session) -> Session:
    """Start or reset the session if that is due."""
    policy = tx.settings.session_reset.policy(session.platform, session.chat_type)
    if session.session_id is None or session.mirrored or turns.reset_trigger(session, policy, tx.now, tx.settings.tz):
        tx.decide(SESSIONS, session.id, turns.renew, policy, tx.now, tx.settings.tz, new_session_id(tx))
    return tx.need(SESSIONS, session.id)


def accept(tx: Transaction, source: Address, text: str, message_id: str | None = None) -> tuple[Message, bool]:
    """Take a message in. Returns it, and whether it had been seen before."""
    limit = tx.settings.limits.message_bytes
    if len(text) > limit or len(text.encode(errors="replace")) > limit:
        raise TooLarge(f"the message is over {limit} bytes (limits.message_bytes)")
    command, text_for_agent = turns.read_command(text)
    if not (source.chat_id or source.participant):
        raise Invalid("chat_id: a message needs a chat or a user")
    if message_id and (len(message_id) > _ID_CHARACTERS or not message_id.isprintable()):
        raise Invalid(f"message_id: it must be printable, and at most {_ID_CHARACTERS} characters long")
    if message_id and (earlier := _seen_before(tx, source, message_id)):
        return earlier, True
    session = open_conversation(tx, source)
    id = derive_id(session.secret, "message", message_id) if message_id else tx.token()
    if command is None or (command == "queue" and text_for_agent):
        session = renew(tx, session)
        accepted = MessageAccepted(
            message=id,
            kind="queued" if command else "plain",
            session_id=session.session_id,
            sender=None if command else derive_id(session.secret, "sender", source.participant)[:12],
            text=text_for_agent,
            user_id=source.participant,
        )
        tx.decide(
            SESSIONS, session.id, turns.enqueue, accepted, tx.settings.queue.mode, tx.settings.limits.waiting_messages
        )
    else:
        accepted = MessageAccepted(
            message=id, kind="command", session_id=session.session_id, text=text, user_id=source.participant
        )
        tx.append(SESSIONS, session.id, accepted)
        reply = _obey(tx, session, command)
        answered = MessageAnswered(message=id, session_id=tx.need(SESSIONS, session.id).session_id, reply=reply)
        tx.append(SESSIONS, session.id, answered)
        deliveries.tell(tx, session, "notice", reply)
    return tx.need(MESSAGES, id), False


def expire(tx: Transaction) -> None:
    """Reset sessions that the policy has run out on, without waiting for their next message."""
    rules = tx.settings.session_reset
    scopes: list[tuple[ResetPolicy, dict[str, str], Mapping[str, Collection[str]]]] = [
        *((policy, {"platform": name}, {}) for name, policy in rules.by_platform.items()),
        *((policy, {"chat_type": name}, {"platform": rules.by_platform}) for name, policy in rules.by_type.items()),
        (rules, {}, {"platform": rules.by_platform, "chat_type": rules.by_type}),
    ]
    for policy, only, others_than in scopes:
        if policy.mode != "none":
            cutoff = max(policy.cutoffs(tx.now, tx.settings.tz).values())
            for session in view.idle_since(tx, cutoff, only, others_than, _EXPIRE_BATCH):
                renew(tx, session)


def new_session_id(tx: Transaction) -> str:
    return f"{local(tx.now, tx.settings.tz):%Y%m%d_%H%M%S}_{tx.token(4)}"


def _seen_before(db: Reader, source: Address, message_id: str) -> Message | None:
    """A message's id belongs to its chat, whichever of the chat's conversations or sessions it came to."""
    secret = view.chat_secret(db, conversation(db, source).chat_key)
    return db.get(MESSAGES, derive_id(secret, "message", message_id)) if secret else None


def _obey(tx: Transaction, session: Session, command: str) -> str:
    if command == "new":
        tx.decide(SESSIONS, session.id, turns.restart, new_session_id(tx))
        return notices.started(session, tx.need(SESSIONS, session.id).session_id)
    if command == "stop":
        tx.decide(SESSIONS, session.id, turns.stop, "stopped")
        return notices.stopped(session)
    return notices.status(session) if command == "status" else notices.QUEUE_USAGE
