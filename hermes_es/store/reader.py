"""Reading the views and the log at one position."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from hermes_es.domain.errors import Invalid, NotFound, StoreError
from hermes_es.domain.machine import Event, Record
from hermes_es.domain.times import Moment, instant, read_time, zone
from hermes_es.settings import Settings
from hermes_es.store import log, refold
from hermes_es.store.database import Rows, Sql
from hermes_es.store.layout import LAYOUTS
from projections.view import R, View

Point = int | str | datetime | None
"""A position, a time as a person types it or as a datetime, or None for the present."""
E = TypeVar("E", bound=Event)


class Reader:
    """The present, as one consistent snapshot."""

    is_past = False

    def __init__(self, sql: Sql, settings: Settings, position: int, moment: Moment) -> None:
        self.sql = sql
        self.settings = settings
        self.position = position
        self.moment = moment
        self.now = moment.at

    def get(self, view: View[R], id: str) -> R | None:
        layout = LAYOUTS[view]
        rows: list[R] = layout.decode(self.sql.run(f"SELECT {layout.listed} FROM {view.name} WHERE id = ?", (id,)))
        return rows[0] if rows else None

    def need(self, view: View[R], id: str) -> R:
        if "\0" in id or (row := self.get(view, id)) is None:
            raise NotFound(f"{id[:80]!r} is not among the {view.name}")
        return row

    def select(
        self,
        view: View[R],
        where: str = "",
        params: Sequence[object] = (),
        order: str = "opened",
        limit: int | None = None,
    ) -> Sequence[R]:
        layout = LAYOUTS[view]
        if limit is not None and limit < 0:
            raise Invalid("a limit cannot be negative")
        tail = f" ORDER BY {order}" + ("" if limit is None else f" LIMIT {min(int(limit), 2**62)}")
        return layout.decode(self._query(view, layout.listed, where or "TRUE", params, tail))

    def column(self, view: View[Any], name: str, where: str = "", params: Sequence[object] = ()) -> Sequence[Any]:
        """One scalar column of the matching rows, oldest first."""
        return [
            row[0] for row in self._query(view, f"{name}, opened AS place", where or "TRUE", params, " ORDER BY place")
        ]

    def count(self, view: View[Any], where: str = "", params: Sequence[object] = ()) -> int:
        return sum(row[0] for row in self._query(view, "count(*)", where or "TRUE", params, ""))

    def records(self, positions: Iterable[int], text: Collection[str] = log.WITH_TEXT) -> dict[int, Record]:
        return log.at_positions(self.sql, positions, text)

    def record(self, position: int, text: Collection[str] = log.WITH_TEXT) -> Record:
        if found := self.records((position,), text):
            return found[position]
        raise StoreError(f"event {position} is missing from the log; run `hermes-es verify`")

    def event(self, position: int, kind: type[E]) -> E:
        """The event, with its text, to which a row points."""
        event = self.record(position).event
        if not isinstance(event, kind):
            raise StoreError(f"a view points to event {position} as a {kind.__name__}; run `hermes-es rebuild`")
        return event

    def time(self, point: str | datetime) -> int:
        """A time as typed, or a datetime. Without an offset it is in the configured zone."""
        if isinstance(point, str):
            return read_time(point, self.now, self.settings.tz)
        return instant(point if point.tzinfo else point.replace(tzinfo=zone(self.settings.tz)))

    def at(self, point: Point) -> "Reader":
        """The views after the last whole command that is not after `point`."""
        if point is None:
            return self
        if isinstance(point, str) and point.strip().isdecimal() and len(point) < 100:
            point = int(point)
        if isinstance(point, int):
            if point < 0:
                raise Invalid(f"there is no position {point}: the log runs from 1 to {self.position}")
            position, time = min(point, self.position), None
        else:
            time = self.time(point)
            # Where the clock was set back the log passes a time more than once. This finds one of those places.
            position = bisect_right(range(1, self.position + 1), time, key=lambda at: self.record(at, log.NO_TEXT).at)
        if position < self.position:
            position = self.record(position + 1, log.NO_TEXT).command - 1
        if time is None:
            time = self.record(position, log.NO_TEXT).at if position else 0
        return Past(self.sql, self.settings, position, Moment(min(time, self.now), "past", 0))

    def _query(self, view: View[Any], columns: str, where: str, params: Sequence[object], tail: str) -> Rows:
        return self.sql.run(f"SELECT {columns} FROM {view.name} WHERE {where}{tail}", params)


class Past(Reader):
    """The same queries at an earlier position. Rows that have changed since then are refolded; the rest stand."""

    is_past = True

    def __init__(self, sql: Sql, settings: Settings, position: int, moment: Moment) -> None:
        super().__init__(sql, settings, position, moment)
        self._refolded: set[View[Any]] = set()
        self._rows: dict[tuple[View[Any], str], Any] = {}

    def get(self, view: View[R], id: str) -> R | None:
        if (view, id) not in self._rows:
            row = super().get(view, id)
            if row is not None and row.changed > self.position:
                row = refold.row_at(self.sql, view, id, row.opened, row.version, self.position)
            self._rows[view, id] = row
        found: R | None = self._rows[view, id]
        return found

    def select(
        self,
        view: View[R],
        where: str = "",
        params: Sequence[object] = (),
        order: str = "opened",
        limit: int | None = None,
    ) -> Sequence[R]:
        if where != f"{view.named_by} = ?" or order != "opened":
            return super().select(view, where, params, order, limit)
        named = f"SELECT id FROM {view.name} WHERE {where} AND opened <= {self.position} ORDER BY opened"
        return [self.need(view, id) for (id,) in self.sql.run(named, params)][:limit]

    def _query(self, view: View[Any], columns: str, where: str, params: Sequence[object], tail: str) -> Rows:
        table, layout, position = f"{view.name}_at_{self.position}", LAYOUTS[view], self.position
        if view not in self._refolded:
            rows = refold.open_rows(self.sql, view, position)
            self._rows.update({(view, row.id): row for row in rows})
            self.sql.run(f"CREATE TEMP TABLE IF NOT EXISTS {table} ({layout.definition}, PRIMARY KEY (opened))")
            self.sql.run(f"DELETE FROM {table}")
            self.sql.put(table, layout.columns, layout.encode(rows))
            for name, index in view.indexes.items() if len(rows) > 100 else ():
                self.sql.run(f"CREATE INDEX IF NOT EXISTS {table}_{name} ON {table} {index}")
            self._refolded.add(view)
        return self.sql.run(
            f"SELECT {columns} FROM {view.name} WHERE {where} AND opened <= {position} AND changed <= {position} "
            f"UNION ALL SELECT {columns} FROM {table} WHERE {where}{tail}",
            (*params, *params),
        )
