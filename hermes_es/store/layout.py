"""How a view's rows lie in a table. Each field of the row is a column: scalars as they are, the rest as JSON."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, Generic

from pydantic import TypeAdapter

from hermes_es.store.database import Rows, Sql
from projections import VERSION, VIEWS
from projections.view import R, View

SNAPSHOT_EVERY = 5
"""A machine's state is also kept at every so many events, so that a past state is never far from one."""
LONG_SPAN = 1000
"""Rows that changed more than this many positions after they opened are indexed, for reading the past."""
_TYPES: dict[object, str] = {int: "BIGINT", int | None: "BIGINT", bool: "BOOLEAN", str: "TEXT", str | None: "TEXT"}
_Codec = tuple[int, Callable[[Any], bytes], Callable[[str], Any]]


class Layout(Generic[R]):
    def __init__(self, view: View[R]) -> None:
        self.view = view
        self._types: dict[str, Any] = view.row.__annotations__
        self.columns = tuple(self._types)
        self.listed = ", ".join(self.columns)
        self.changing = tuple(name for name in self.columns if name not in ("id", "opened", *view.fixed))
        self.definition = ", ".join(f"{name} {_TYPES.get(kind, 'TEXT')}" for name, kind in self._types.items())
        self._flags = [index for index, kind in enumerate(self._types.values()) if kind is bool]

    def create(self, sql: Sql, suffix: str) -> None:
        """Make the tables under temporary names. Their indexes keep those names when the tables are renamed."""
        table = self.view.name + suffix
        sql.run(f"CREATE TABLE {table} ({self.definition}, PRIMARY KEY (opened))")
        sql.run(f"CREATE UNIQUE INDEX {table}_id ON {table} (id)")
        spans = {} if self.view.lasting else {"span": f"(changed) WHERE changed - opened > {LONG_SPAN}"}
        for name, index in {**self.view.indexes, **spans}.items():
            sql.run(f"CREATE INDEX {table}_{name} ON {table} {index}")
            if owner := re.fullmatch(r"\((\w+), opened\)", index):
                sql.prefer_index(table, owner[1])
        if self.view.machine:
            sql.run(f"CREATE TABLE {self.snapshots}{suffix} ({self.definition}, PRIMARY KEY (id, changed))")

    @property
    def snapshots(self) -> str:
        return f"{self.view.name}_snapshots"

    @property
    def tables(self) -> list[str]:
        return [self.view.name, self.snapshots] if self.view.machine else [self.view.name]

    def encode(self, rows: Sequence[Any]) -> Rows:
        if not rows:
            return []
        encoded = list(map(list, rows))
        for index, dump, _ in self._codecs:
            for values in encoded:
                if (value := values[index]) is not None:
                    values[index] = dump(value).decode() if value else "[]"
        for index in self._flags:  # both databases take 0 and 1, and SQLite's driver binds those much quicker
            for values in encoded:
                values[index] += 0
        return encoded

    def decode(self, rows: Rows) -> list[R]:
        if not rows:
            return []
        decoded = list(map(list, rows))
        for index, _, load in self._codecs:
            for values in decoded:
                if (value := values[index]) is not None:
                    values[index] = () if value == "[]" else load(value)
        for index in self._flags:
            for values in decoded:
                values[index] = bool(values[index])
        return [self.view.row(*values) for values in decoded]

    @cached_property
    def _codecs(self) -> list[_Codec]:
        return [(index, *_codec(kind)) for index, kind in enumerate(self._types.values()) if kind not in _TYPES]


def _codec(kind: Any) -> tuple[Callable[[Any], bytes], Callable[[str], Any]]:
    adapter = cache(lambda: TypeAdapter(kind))  # building one takes a millisecond, and most are never used
    return (
        lambda value: adapter().serializer.to_json(value, exclude_defaults=True),
        lambda text: adapter().validator.validate_json(text),
    )


LAYOUTS: dict[View[Any], Layout[Any]] = {view: Layout(view) for view in VIEWS}
TABLES = [table for layout in LAYOUTS.values() for table in layout.tables]
_SHAPE = [(view.name, layout.definition, view.indexes) for view, layout in LAYOUTS.items()]
SIGNATURE = f"{VERSION}.{hashlib.sha256(repr((_SHAPE, SNAPSHOT_EVERY, LONG_SPAN)).encode()).hexdigest()[:8]}"
"""The views' version, and a digest of their columns and indexes."""
