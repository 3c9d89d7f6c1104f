"""Reading the views and the log at one position."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from datetime import datetime
from typing import Any, TypeVar

from hermes_es.domain.errors import Invalid, NotFound, StoreError
from hermes_es.domain.machine import Event, Record
from hermes_es.domain.times import MINUTE, Moment, instant, read_time, show_time, zone
from hermes_es.settings import Settings
from hermes_es.store import log, refold
from hermes_es.store.bulk import uncollected
from hermes_es.store.database import Rows, Sql
from hermes_es.store.layout import LAYOUTS
from hermes_es.store.schema import NOTABLE
from projections.view import R, View, could_name

Point = int | str | datetime | None
"""A position, a time as a person types it or as a datetime, or None for the present."""
E = TypeVar("E", bound=Event)
_Scope = tuple[str, tuple[object, ...]]
_EVERY_ROW: _Scope = ("TRUE", ())
_ALONG = {"opened": "<=", "opened DESC": ">="}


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
        if not could_name(id) or (row := self.get(view, id)) is None:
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
        if limit is not None and limit < 0:
            raise Invalid("a limit cannot be negative")
        tail = f" ORDER BY {order}" + ("" if limit is None else f" LIMIT {min(int(limit), 2**62)}")
        return self._decode(view, self._query(view, LAYOUTS[view].listed, where or "TRUE", params, tail))

    def among(self, where: str, params: Sequence[object] = (), events: Collection[type[Event]] = ()) -> "Reader":
        return self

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
        typed = isinstance(point, str)  # what a person types past the present is a slip, such as 0500 for 05:00
        if isinstance(point, str) and point.strip().isdecimal() and len(point) < 100:
            point = int(point)
        if isinstance(point, int):
            if point < 0 or (typed and point > self.position):
                raise Invalid(f"there is no position {point}: the log runs from 1 to {self.position}")
            position, time = min(point, self.position), None
        else:
            time = self.time(point)
            if typed and time > self._latest_time() + MINUTE:  # the caller's clock may be a little ahead
                raise Invalid(f"{show_time(time, self.settings.tz)} has yet to come; give a date, or `yesterday 23:00`")
            # Where the clock was set back the log passes a time more than once. This finds one of those places.
            position = bisect_right(range(1, self.position + 1), time, key=lambda at: self.record(at, log.NO_TEXT).at)
        if position < self.position:
            position = self.record(position + 1, log.NO_TEXT).command - 1
        if time is None:
            time = self.record(position, log.NO_TEXT).at if position else 0
        return Past(self.sql, self.settings, position, Moment(min(time, self.now), "past", 0))

    def _latest_time(self) -> int:
        return max(self.now, self.record(self.position, log.NO_TEXT).at) if self.position else self.now

    def _decode(self, view: View[R], rows: Rows) -> list[R]:
        return LAYOUTS[view].decode(rows)

    def _query(self, view: View[Any], columns: str, where: str, params: Sequence[object], tail: str) -> Rows:
        return self.sql.run(f"SELECT {columns} FROM {view.name} WHERE {where}{tail}", params)


class Past(Reader):
    """The same queries at an earlier position. Rows that have changed since then are refolded; the rest stand.

    Refolded rows go into a temporary table, so that the database answers each query over both kinds.
    """

    is_past = True

    def __init__(self, sql: Sql, settings: Settings, position: int, moment: Moment) -> None:
        super().__init__(sql, settings, position, moment)
        self._refolded: defaultdict[View[Any], dict[str, Any]] = defaultdict(dict)
        self._in_table: defaultdict[View[Any], set[str]] = defaultdict(set)
        self._covered: set[tuple[View[Any], _Scope]] = set()
        self._scope = _EVERY_ROW

    def get(self, view: View[R], id: str) -> R | None:
        refolded: dict[str, R] = self._refolded[view]
        row = refolded.get(id) or super().get(view, id)
        if row is None or row.opened > self.position:
            return None
        if row.changed > self.position:
            refolded |= refold.rows_at(self.sql, view, [(id, row.opened, row.version)], self.position)
        return refolded.get(id, row)

    def among(self, where: str, params: Sequence[object] = (), events: Collection[type[Event]] = ()) -> "Past":
        if events:
            topics = ", ".join(f"'{kind.topic}'" for kind in events)
            had = f"{NOTABLE} AND topic IN ({topics}) AND {self.sql.position} <= {self.position}"
            where = f"({where}) AND id IN (SELECT originator_id FROM events WHERE {had})"
        narrowed = copy(self)
        narrowed._scope = (f"{self._scope[0]} AND ({where})", (*self._scope[1], *params))
        return narrowed

    def select(
        self,
        view: View[R],
        where: str = "",
        params: Sequence[object] = (),
        order: str = "opened",
        limit: int | None = None,
    ) -> Sequence[R]:
        """For a page, it looks ever further along the view, and refolds no more than it takes to fill that."""
        reach = limit if limit and view.lasting and order in _ALONG else 0
        scope, scope_params = self._scope
        along = f"SELECT opened FROM {view.name} WHERE {scope} AND opened <= {self.position} ORDER BY {order}"
        while 0 < reach < 2**60 and (edge := self.sql.run(f"{along} LIMIT 1 OFFSET {reach - 1}", scope_params)):
            near = f"opened {_ALONG[order]} {edge[0][0]}"
            rows = Reader.select(self.among(near), view, f"({where or 'TRUE'}) AND {near}", params, order, limit)
            if len(rows) == limit:
                return rows
            reach *= 4
        return super().select(view, where, params, order, limit)

    def _decode(self, view: View[R], rows: Rows) -> list[R]:
        refolded = self._refolded[view]
        standing = iter(LAYOUTS[view].decode([row for row in rows if row[0] not in refolded]))
        return [refolded.get(row[0]) or next(standing) for row in rows]

    def _query(self, view: View[Any], columns: str, where: str, params: Sequence[object], tail: str) -> Rows:
        table, position = f"{view.name}_at_{self.position}", self.position
        if self._covered.isdisjoint({(view, self._scope), (view, _EVERY_ROW)}):
            with uncollected():
                self._fill(view, table)
            self._covered.add((view, self._scope))
        select = f"SELECT {columns} FROM {view.name} WHERE ({where}) AND opened <= {position} AND changed <= {position}"
        if not self._in_table[view]:
            return self.sql.run(select + tail, params)
        return self.sql.run(f"{select} UNION ALL SELECT {columns} FROM {table} WHERE {where}{tail}", (*params, *params))

    def _fill(self, view: View[Any], table: str) -> None:
        layout, refolded, in_table = LAYOUTS[view], self._refolded[view], self._in_table[view]
        stale = [row for row in refold.stale(self.sql, view, self.position, *self._scope) if row[0] not in in_table]
        if not stale:
            return
        refolded |= refold.rows_at(self.sql, view, [row for row in stale if row[0] not in refolded], self.position)
        self.sql.run(f"CREATE TEMP TABLE IF NOT EXISTS {table} ({layout.definition}, PRIMARY KEY (opened))")
        self.sql.put(table, layout.columns, layout.encode([refolded[id] for id, _, _ in stale]), layout.changing)
        for name, index in view.indexes.items() if len(stale) > 100 and not view.lasting else ():
            self.sql.run(f"CREATE INDEX IF NOT EXISTS {table}_{name} ON {table} {index}")
        in_table.update(id for id, _, _ in stale)
