"""Reading events."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from hermes_es.domain.machine import Record
from hermes_es.store.database import Database, Rows, Sql
from hermes_es.store.mapper import GENESIS, to_record
from projections import EVENTS
from projections.batching import batches, marks

WITH_TEXT = frozenset(topic for topic, kind in EVENTS.items() if kind.private)
"""For `text`: the topics whose private fields are loaded."""
FOLDED_TEXT = frozenset(topic for topic, kind in EVENTS.items() if kind.folds_text)
NO_TEXT: frozenset[str] = frozenset()
PAGE_BYTES = 4 << 20
"""A page ends early once it holds this much text."""
T = TypeVar("T")


def head(sql: Sql) -> tuple[int, bytes]:
    """The last position and its hash."""
    rows = sql.run(f"SELECT {sql.position}, hash FROM events ORDER BY {sql.position} DESC LIMIT 1")
    return (rows[0][0], rows[0][1]) if rows else (0, GENESIS)


def where(sql: Sql, condition: str, params: Sequence[object], text: Collection[str] = WITH_TEXT) -> list[Record]:
    """Events by a condition on their columns, in which `{position}` stands for that one."""
    columns = f"{sql.position}, originator_id, originator_version, topic, state"
    return _records(
        sql, sql.run(f"SELECT {columns} FROM events WHERE {condition.format(position=sql.position)}", params), text
    )


def at_positions(sql: Sql, positions: Iterable[int], text: Collection[str] = WITH_TEXT) -> dict[int, Record]:
    return {
        record.position: record
        for some in batches(sorted(set(positions)))
        for record in where(sql, f"{{position}} IN ({marks(some)})", some, text)
    }


def in_streams(sql: Sql, spans: Sequence[tuple[str, int, int]], until: int) -> list[Record]:
    """What the views need of the events up to `until`, in each (stream, first version, last version)."""
    asked = f"(VALUES {marks(spans, '(?, ?, ?)')}) AS asked"
    within = f"originator_id = column1 AND originator_version BETWEEN column2 AND column3 AND {sql.position} + 0 <= ?"
    condition = f"{{position}} IN (SELECT {sql.position} FROM {asked} CROSS JOIN events WHERE {within}) ORDER BY 1"
    return where(sql, condition, [*chain.from_iterable(spans), until], FOLDED_TEXT)


def pages(
    database: Database, after: int, until: int, text: Collection[str], topics: Sequence[str] = (), size: int = 1000
) -> Iterator[list[Record]]:
    """The events in (after, until] from the recorder's notification log. No snapshot stays open between pages."""
    while notifications := database.notifications(after + 1, until, size, topics):
        rows = [(n.id, n.originator_id, n.originator_version, n.topic, n.state) for n in notifications]
        with database.read() as sql:
            parts = by_weight(sql, rows, _with_text(rows, text))
        for part in parts:
            with database.read() as sql:
                page = _records(sql, part, text)
            yield page
        after = rows[-1][0]


def replay(sql: Sql, after: int, until: int) -> Iterator[list[Record]]:
    """The events in (after, until] with what the views need. Going round the recorder saves a sixth of a rebuild."""
    columns = f"{sql.position}, originator_id, originator_version, topic, state"
    statement = f"SELECT {columns} FROM events WHERE {sql.position} > ? AND {sql.position} <= ? ORDER BY 1"
    for start in range(after, until, 1000):
        rows = sql.run(statement, (start, min(start + 1000, until)))
        for part in by_weight(sql, rows, _with_text(rows, FOLDED_TEXT)):
            yield _records(sql, part, FOLDED_TEXT)


def by_weight(sql: Sql, page: Sequence[T], texts: Sequence[int | None]) -> list[Sequence[T]]:
    """Split a page whose texts would not fit in memory together. Each item has its text's position in `texts`."""
    weights = _contents(sql, "length(body)", texts)
    parts, start, weight = [], 0, 0
    for end, position in enumerate(texts if sum(weights.values()) > PAGE_BYTES else (), 1):
        weight += weights.get(position or 0, 0)
        if weight > PAGE_BYTES:
            parts.append(page[start:end])
            start, weight = end, 0
    return [*parts, page[start:]] if start < len(page) else parts


def _with_text(rows: Rows, text: Collection[str]) -> list[int | None]:
    return [row[0] if row[3] in text else None for row in rows]


def _records(sql: Sql, rows: Rows, text: Collection[str]) -> list[Record]:
    bodies = _contents(sql, "body", _with_text(rows, text))
    return [to_record(at, stream, version, topic, state, bodies.get(at)) for at, stream, version, topic, state in rows]


def _contents(sql: Sql, column: str, positions: Iterable[int | None]) -> dict[int, Any]:
    select = f"SELECT position, {column} FROM contents WHERE position IN"
    return {
        position: value
        for some in batches(list(filter(None, positions)))
        for position, value in sql.run(f"{select} ({marks(some)})", some)
    }
