"""The writer's working copy of the views: it folds events into rows, and hands over the changed ones in bulk."""

from collections.abc import Iterable, Sequence
from typing import Any

from hermes_es.domain.machine import Event, Record
from hermes_es.store.database import Rows, Sql
from hermes_es.store.layout import LAYOUTS, SNAPSHOT_EVERY
from projections import EVENTS, VIEWS, VIEWS_OF
from projections.view import R, View

Undo = list[tuple[View[Any], str, Any]]
"""Rows as they were before a command changed them. None stands for one that was not there."""
Put = tuple[str, Sequence[str], Rows, Sequence[str]]
"""The arguments of `Sql.put`."""
_Route = tuple[View[Any], dict[str, Any], dict[str, Any], bool]
_MOST_ROWS = 30_000
_MOST_ANSWERS = 256


class Tables:
    def __init__(self, suffix: str = "") -> None:
        self._suffix = suffix
        self.rows: dict[View[Any], dict[str, Any]] = {view: {} for view in VIEWS}
        self._changed: dict[View[Any], dict[str, Any]] = {view: {} for view in VIEWS}
        self._snapshots: list[tuple[View[Any], Any]] = []
        self.answers: dict[View[Any], dict[object, Any]] = {view: {} for view in VIEWS}
        """Results of queries, which stand until their view next changes."""
        self._routes: dict[type[Event], list[_Route]] = {}

    def get(self, sql: Sql, view: View[R], id: str) -> R | None:
        rows = self.rows[view]
        if id not in rows:
            layout = LAYOUTS[view]
            found = sql.run(f"SELECT {layout.listed} FROM {view.name}{self._suffix} WHERE id = ?", (id,))
            rows[id] = layout.decode(found)[0] if found else None
        row: R | None = rows[id]
        return row

    def remember(self, view: View[R], row: R | None, id: str) -> None:
        self.rows[view].setdefault(id, row)

    def drop(self, events: Iterable[tuple[str, str]]) -> None:
        """Let go of what events that were written elsewhere, each a stream and a topic, may have changed."""
        for stream, topic in events:
            for view in VIEWS_OF[EVENTS[topic]] if topic in EVENTS else VIEWS:
                self.answers[view].clear()
                if view.machine:
                    self.rows[view].pop(stream, None)
                else:
                    self.rows[view].clear()

    def apply(self, sql: Sql, record: Record, undo: Undo | None = None) -> None:
        kind, version = type(record.event), record.version
        if kind not in self._routes:
            self._routes[kind] = [
                (view, self.rows[view], self._changed[view], kind in view.opens) for view in VIEWS_OF[kind]
            ]
        for view, rows, changed, opens in self._routes[kind]:
            for id in (record.stream,) if view.machine else view.keys(record):
                old = None if opens or version == 1 else rows.get(id) or self.get(sql, view, id)
                rows[id] = changed[id] = row = view.fold(old or view.row(id), record)
                if not version % SNAPSHOT_EVERY and view.machine:
                    self._snapshots.append((view, row))
                if undo is not None:
                    undo.append((view, id, old))
                    self.answers[view].clear()

    def undo(self, sql: Sql, undo: Undo, position: int) -> None:
        """Take back what was applied after `position`."""
        self._snapshots = [(view, row) for view, row in self._snapshots if row.changed <= position]
        for view, id, old in reversed(undo):
            self.rows[view][id] = self._changed[view][id] = old
            self.answers[view].clear()
            if old is None:
                del self._changed[view][id]
                sql.run(f"DELETE FROM {view.name} WHERE id = ?", (id,))  # a query may have had it written

    def changes(self, view: View[Any]) -> Put:
        """The rows of one view that have changed since it was last asked."""
        layout, changed = LAYOUTS[view], self._changed[view]
        rows = layout.encode(list(changed.values()))
        changed.clear()
        return view.name + self._suffix, layout.columns, rows, layout.changing

    def all_changes(self) -> list[Put]:
        """All that is yet to be written. Those rows stay cached until the next call, and others may go."""
        if sum(map(len, self.rows.values())) > _MOST_ROWS:
            for view, cached in self.rows.items():
                if len(cached) > _MOST_ROWS // 4:
                    cached.clear()
                    cached.update(self._changed[view])
        if sum(map(len, self.answers.values())) > _MOST_ANSWERS:
            for answers in self.answers.values():
                answers.clear()
        puts = [self.changes(view) for view, changed in self._changed.items() if changed]
        if self._snapshots:
            for view in dict.fromkeys(view for view, _ in self._snapshots):
                layout = LAYOUTS[view]
                rows = [row for of, row in self._snapshots if of is view]
                puts.append((layout.snapshots + self._suffix, layout.columns, layout.encode(rows), ()))
            self._snapshots.clear()
        return puts
