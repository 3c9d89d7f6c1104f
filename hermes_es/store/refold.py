"""What rows were at a past position, each from its nearest snapshot and the few events after that."""

from collections.abc import Sequence
from typing import Any

from hermes_es.store import log
from hermes_es.store.database import Sql
from hermes_es.store.layout import LAYOUTS, LONG_SPAN, SNAPSHOT_EVERY
from projections.batching import batches, marks
from projections.view import R, View

Stale = tuple[str, int, int]
"""A row that has changed since the position: its id, where it opened, and its present version."""
_CHUNK = 250


def stale(sql: Sql, view: View[Any], position: int, where: str, params: Sequence[object]) -> list[Stale]:
    """The rows that existed at `position` and have changed since, of those that meet `where` in the present."""
    spans = [f"opened <= {position}"]
    if not view.lasting:
        spans = [
            f"opened BETWEEN {position - LONG_SPAN} AND {position}",
            f"changed - opened > {LONG_SPAN} AND opened + {LONG_SPAN} < {position}",
        ]
    select = f"SELECT id, opened, version FROM {view.name} WHERE {where} AND changed > {position} AND "
    found = sql.run(" UNION ALL ".join(select + span for span in spans), [*params] * len(spans))
    return [(id, opened, version) for id, opened, version in found]


def rows_at(sql: Sql, view: View[R], wanted: Sequence[Stale], position: int) -> dict[str, R]:
    refold = _states if view.machine else _parts
    rows: dict[str, R] = {}
    for some in batches(wanted, _CHUNK):
        rows |= refold(sql, view, some, position)
    return rows


def _states(sql: Sql, view: View[R], wanted: Sequence[Stale], position: int) -> dict[str, R]:
    """Rows that are each a whole stream."""
    layout, rows = LAYOUTS[view], {}
    if long := [id for id, _, version in wanted if version >= SNAPSHOT_EVERY]:
        nearest = f"SELECT max(changed) FROM {layout.snapshots} WHERE id = column1 AND changed <= ?"
        asked = f"(VALUES {marks(long, '(?)')}) AS asked CROSS JOIN {layout.snapshots}"
        statement = f"SELECT {layout.listed} FROM {asked} WHERE id = column1 AND changed = ({nearest})"
        rows = {row.id: row for row in layout.decode(sql.run(statement, (*long, position)))}
    rows |= {id: view.row(id) for id, _, _ in wanted if id not in rows}
    spans = [(id, row.version + 1, row.version + SNAPSHOT_EVERY - 1) for id, row in rows.items()]
    for record in log.in_streams(sql, spans, position):
        rows[record.stream] = view.fold(rows[record.stream], record)
    return rows


def _parts(sql: Sql, view: View[R], wanted: Sequence[Stale], position: int) -> dict[str, R]:
    """Rows that each come of some events of a stream. Where they share a stream, it is read once."""
    openings = log.at_positions(sql, [opened for _, opened, _ in wanted], log.NO_TEXT)
    spans: dict[str, tuple[str, int, int]] = {}
    for _, opened, version in wanted:
        stream, first = openings[opened].stream, openings[opened].version
        _, earliest, latest = spans.get(stream, (stream, first, version))
        spans[stream] = (stream, min(earliest, first), max(latest, version))
    rows = {id: view.row(id) for id, _, _ in wanted}
    for record in log.in_streams(sql, list(spans.values()), position):
        for id in view.keys(record) if type(record.event) in view.events else ():
            if id in rows:
                rows[id] = view.fold(rows[id], record)
    return rows
