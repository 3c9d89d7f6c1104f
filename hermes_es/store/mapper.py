"""Format 1: how a record becomes stored bytes, and back. `docs/format.md` describes the same."""

from binascii import b2a_base64
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any

import orjson
from pydantic_core import PydanticSerializationError

from hermes_es.domain.errors import Invalid, StoreError
from hermes_es.domain.machine import Event, Record
from hermes_es.ports import Entropy
from projections import EVENTS

FORMAT = 1
GENESIS = bytes(32)
_PRIVATE = {kind: set(kind.private) for kind in EVENTS.values()}

Stored = tuple[int, str, int, str, bytes, bytes]
"""A row of `events`: position, stream, version, topic, state and hash."""
Content = tuple[int, bytes, bytes]
"""A row of `contents`: position, salt, and the event's private fields as JSON."""


def chain(previous: bytes, position: int, stream: str, version: int, topic: str, state: bytes) -> bytes:
    return sha256(previous + f"{position} {stream} {version} {topic}\n".encode() + state).digest()


def digest(salt: bytes, body: bytes) -> bytes:
    return b2a_base64(sha256(salt + body).digest(), newline=False)


def to_stored(record: Record, previous: bytes, entropy: Entropy) -> tuple[Stored, Content | None]:
    position, stream, version, at, actor, command, cause, event = record
    private, to_json = _PRIVATE[type(event)], event.__pydantic_serializer__.to_json
    try:
        data = to_json(event, exclude=private or None, exclude_defaults=True)
        body = to_json(event, include=private, exclude_defaults=True) if private else b"{}"
    except PydanticSerializationError as error:
        raise Invalid(
            f"{event.topic} holds text that is not valid Unicode, or data that is not JSON ({error})"
        ) from None
    content = None if body == b"{}" else (position, entropy(16), body)
    state = b'{"schema":%d,"at":%d,"actor":%b,"command":%d%b%b,"data":%b}' % (
        event.schema_version,
        at,
        orjson.dumps(actor),
        command,
        b',"cause":%d' % cause if cause else b"",
        b',"digest":"%b"' % digest(content[1], body) if content else b"",
        data,
    )
    link = chain(previous, position, stream, version, event.topic, state)
    return (position, stream, version, event.topic, state, link), content


def to_record(position: int, stream: str, version: int, topic: str, state: bytes, body: bytes | None = None) -> Record:
    """Without a `body`, because it was erased or not asked for, the private fields have their defaults."""
    try:
        (kind, latest, validate), envelope = _reading(topic), orjson.loads(state)
        data = envelope["data"]
        if body:
            data.update(orjson.loads(body))
        if envelope["schema"] != latest:
            if envelope["schema"] > latest:
                raise StoreError(f"event {position} ({topic}) was written by a newer hermes-es; upgrade to read it")
            for schema_version in range(envelope["schema"], latest):
                data = kind.upcast(data, schema_version)
        at, actor, command, cause = envelope["at"], envelope["actor"], envelope["command"], envelope.get("cause")
        return tuple.__new__(Record, (position, stream, version, at, actor, command, cause, validate(data)))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise StoreError(
            f"event {position} ({topic}) is damaged, or from a newer hermes-es. Run `hermes-es verify`"
        ) from error


@cache
def _reading(topic: str) -> tuple[type[Event], int, Callable[[Any], Event]]:
    """Looked up once, as a model's class attributes are slow to reach."""
    kind = EVENTS[topic]
    return kind, kind.schema_version, kind.__pydantic_validator__.validate_python
