"""Named places in the log, kept in `meta`. Each holds its event's hash too, so that it notices another log."""

import re

from hermes_es.domain.errors import Invalid, NotFound, Refused
from hermes_es.store.database import Sql
from hermes_es.store.mapper import GENESIS
from hermes_es.store.reader import Reader
from hermes_es.store.schema import get_meta, put_meta

_PLACE, _TABLE = "cursor:", "table:"


def entries(sql: Sql) -> dict[str, str]:
    """All that `meta` holds of them, as a backup copies it."""
    rows = sql.run("SELECT key, value FROM meta ORDER BY key")
    return {key: value for key, value in rows if key.startswith((_PLACE, _TABLE))}


def positions(sql: Sql) -> dict[str, int]:
    return {key.removeprefix(_PLACE): _place(mark) for key, mark in entries(sql).items() if key.startswith(_PLACE)}


def position(db: Reader, name: str) -> int:
    """The last position that a cursor has taken. A new one is at 0."""
    mark = get_meta(db.sql, key(name)) or _mark(db, 0)
    place = _place(mark)
    if mark != _mark(db, place):
        raise Refused(f"cursor {name} was at position {place} of a log that has since been changed; remove it")
    return place


def move(db: Reader, name: str, to: int, expected: int | None = None) -> None:
    """Call it in a command. With `expected`, it is a compare-and-set."""
    if not 0 <= to <= db.position:
        raise Invalid(f"there is no position {to}: the log runs from 1 to {db.position}")
    if expected is not None and (found := position(db, name)) != expected:
        raise Refused(f"cursor {name} is at {found}, not {expected}: somebody else has moved it")
    put_meta(db.sql, key(name), _mark(db, to))


def remove(sql: Sql, name: str) -> None:
    if name not in positions(sql):
        raise NotFound(f"there is no cursor {name[:80]!r}")
    for prefix in (_PLACE, _TABLE):
        put_meta(sql, prefix + name, None)


def table(sql: Sql, name: str) -> str | None:
    """What a cursor has been exporting."""
    return get_meta(sql, _TABLE + name)


def set_table(sql: Sql, name: str, exported: str) -> None:
    put_meta(sql, _TABLE + name, exported)


def key(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise Invalid(
            "a cursor's name is up to 64 letters, digits, dots, dashes and underscores, starting with no sign"
        )
    return _PLACE + name


def link(db: Reader, place: int) -> bytes:
    """The hash of the event at a position."""
    rows = db.sql.run(f"SELECT hash FROM events WHERE {db.sql.position} = ?", (place,))
    return rows[0][0] if rows else GENESIS


def _place(mark: str) -> int:
    return int(mark.partition(":")[0])


def _mark(db: Reader, place: int) -> str:
    return f"{place}:{link(db, place).hex()}"
