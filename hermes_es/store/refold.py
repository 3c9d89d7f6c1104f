"""What a row was at a past position, from its nearest snapshot and the few events after that."""

from hermes_es.store import log
from hermes_es.store.database import Sql
from hermes_es.store.layout import LAYOUTS, LONG_SPAN, SNAPSHOT_EVERY
from projections.view import R, View


def open_rows(sql: Sql, view: View[R], position: int) -> list[R]:
    """The rows that existed at `position` and have changed since, as they were then."""
    select = f"SELECT id, opened, version FROM {view.name} WHERE changed > {position} AND "
    if view.lasting:
        statement = f"{select}opened <= {position}"
    else:
        statement = (
            f"{select}opened BETWEEN {position - LONG_SPAN} AND {position} UNION ALL "
            f"{select}changed - opened > {LONG_SPAN} AND opened + {LONG_SPAN} < {position}"
        )
    rows = [row_at(sql, view, id, opened, version, position) for id, opened, version in sql.run(statement)]
    return [row for row in rows if row is not None]


def row_at(sql: Sql, view: View[R], id: str, opened: int, latest_version: int, position: int) -> R | None:
    if opened > position:
        return None
    layout, row = LAYOUTS[view], view.row(id)
    if view.machine:
        if latest_version >= SNAPSHOT_EVERY:
            nearest = (
                f"SELECT {layout.listed} FROM {layout.snapshots} WHERE id = ? AND changed <= ? ORDER BY changed DESC"
            )
            row = next(iter(layout.decode(sql.run(f"{nearest} LIMIT 1", (id, position)))), row)
        stream, first, last = id, row.version + 1, row.version + SNAPSHOT_EVERY
    else:
        origin = f"SELECT originator_id, originator_version FROM events WHERE {sql.position} = ?"
        (stream, first), last = sql.run(origin, (opened,))[0], latest_version
    condition = (
        "originator_id = ? AND originator_version BETWEEN ? AND ? AND {position} + 0 <= ? ORDER BY originator_version"
    )
    for record in log.where(sql, condition, (stream, first, last, position), log.FOLDED_TEXT):
        if view.machine or (type(record.event) in view.events and id in view.keys(record)):
            row = view.fold(row, record)
    return row
