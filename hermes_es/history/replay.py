"""For `verify`: folding the log afresh, which enforces the transition tables, and comparing with the stored views.

A row is let go as soon as it has reached its last state, so the fold holds only what was open at one time.
"""

from collections.abc import Callable, Sequence
from typing import Any

from hermes_es.domain.errors import Refused
from hermes_es.domain.machine import Record
from hermes_es.store.database import Rows, Sql
from hermes_es.store.layout import LAYOUTS, SNAPSHOT_EVERY
from projections import VIEWS, VIEWS_OF
from projections.view import View

Note = Callable[[int | None, str, str], None]
"""Told of each finding: its position, the check, and the problem."""


class Replay:
    def __init__(self, note: Note, sql: Sql, with_views: bool) -> None:
        self._note, self._sql, self._with_views = note, sql, with_views
        self._views = [view for view in VIEWS if with_views or view.machine]
        self._folded: dict[View[Any], dict[str, Any]] = {view: {} for view in VIEWS}
        self._stored: dict[View[Any], dict[str, Sequence[Any]]] = {view: {} for view in VIEWS}
        self._snapshots = dict.fromkeys(VIEWS, 0)

    def expect(self, after: int, until: int) -> None:
        """Load the stored rows that open in this range."""
        for view in self._views if self._with_views else ():
            rows = self._select(view, view.name, "opened > ? AND opened <= ?", after or -(2**63), until)
            self._stored[view].update((row[0], row) for row in rows)

    def apply(self, record: Record) -> None:
        for view in VIEWS_OF[type(record.event)]:
            for id in view.keys(record) if view in self._views else ():
                before = self._folded[view].pop(id, None) or self._first_state(view, id, record)
                if view.machine and record.version != before.version + 1:
                    problem = f"stream {id} goes from version {before.version} to {record.version}"
                    self._note(record.position, "transition", problem)
                try:
                    row = view.fold(before, record)
                except Refused as error:
                    self._note(record.position, "transition", str(error))
                self._settle(view, row, record)

    def let_go(self, events: Rows) -> None:
        """After a page. With no stored row to say that a stream is over, the log is asked if it has a later event."""
        if self._with_views:
            return
        versions = {event[1]: event[2] for event in events}
        later = "SELECT 1 FROM events WHERE originator_id = column1 AND originator_version > column2 LIMIT 1"
        asked = f"(VALUES {', '.join(['(?, ?)'] * len(versions))}) AS asked"
        params = [value for pair in versions.items() for value in pair]
        for (stream,) in self._sql.run(f"SELECT column1 FROM {asked} WHERE ({later}) IS NULL", params):
            for view in self._views:
                self._folded[view].pop(stream, None)

    def finish(self, head: int) -> None:
        self.expect(head, 2**63 - 1)
        for view in self._views if self._with_views else ():
            for row in self._folded[view].values():
                self._compare(view, view.name, row, self._stored[view].pop(row.id, None))
            for id in self._stored[view]:
                self._differs(None, view.name, id, "is stored, but the log does not lead to it")
            table = LAYOUTS[view].snapshots
            if view.machine and self._sql.run(f"SELECT count(*) FROM {table}")[0][0] > self._snapshots[view]:
                self._differs(None, table, "of some stream", "is stored, but the log does not lead to it")

    def _first_state(self, view: View[Any], id: str, record: Record) -> Any:
        """A blank row, unless this one was let go because the stored one ends too early."""
        if self._with_views and id not in self._stored[view]:
            for row in self._decoded(
                view, self._select(view, view.name, "id = ? AND changed < ?", id, record.position)
            ):
                self._stored[view][id] = LAYOUTS[view].encode([row])[0]
                return row
        return view.row(id)

    def _settle(self, view: View[Any], row: Any, record: Record) -> None:
        if self._with_views and view.machine and not record.version % SNAPSHOT_EVERY:
            self._snapshots[view] += 1
            table = LAYOUTS[view].snapshots
            found = self._select(view, table, "id = ? AND changed = ?", row.id, row.changed)
            self._compare(view, table, row, found[0] if found else None)
        stored = self._stored[view].get(row.id)
        if stored and stored[2] == record.position and self._same(view, row, stored):
            del self._stored[view][row.id]
        else:
            self._folded[view][row.id] = row

    def _compare(self, view: View[Any], table: str, row: Any, stored: Sequence[Any] | None) -> None:
        if stored is None:
            self._differs(row.changed, table, row.id, "is missing")
        elif not self._same(view, row, stored):
            pairs = zip(LAYOUTS[view].columns, LAYOUTS[view].encode([row])[0], stored, strict=True)
            columns = ", ".join(name for name, folded, found in pairs if folded != found)
            self._differs(row.changed, table, row.id, f"differs from the log in {columns}")

    def _same(self, view: View[Any], row: Any, stored: Sequence[Any]) -> bool:
        """Equal values may be spelled differently as JSON."""
        encoded = LAYOUTS[view].encode([row])
        return encoded[0] == list(stored) or LAYOUTS[view].decode(encoded) == self._decoded(view, [stored])

    def _decoded(self, view: View[Any], rows: Rows) -> list[Any]:
        try:
            return LAYOUTS[view].decode(rows)
        except (ValueError, TypeError):
            return []  # a row that cannot be read equals none, which the caller reports

    def _differs(self, position: int | None, table: str, id: str, how: str) -> None:
        self._note(position, "view", f"row {id} of {table} {how}; `hermes-es rebuild` repairs the views")

    def _select(self, view: View[Any], table: str, where: str, *params: object) -> Rows:
        return self._sql.run(f"SELECT {LAYOUTS[view].listed} FROM {table} WHERE {where}", params)
