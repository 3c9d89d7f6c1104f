"""What changed in the views between two positions, and what one event changed.

The events in between name the rows that they touch, and only those are read, so neighbouring positions are cheap.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from pydantic_core import to_jsonable_python

from hermes_es.domain.errors import Invalid
from hermes_es.domain.machine import Record, Value
from hermes_es.domain.times import utc
from hermes_es.history import search
from hermes_es.history.lines import is_time
from hermes_es.history.reports import EventReport, Names, event_reports
from hermes_es.store.reader import Past, Point, Reader
from projections import VIEWS_OF
from projections.view import View

_BOOKKEEPING = {"id", "opened", "changed", "version", "boot", "mono", "secret", "identity", "folded_name", "entry"}


class Change(Value):
    view: str
    id: str
    subject: str
    change: str
    """added, changed, or removed where the diff runs backwards."""
    fields: dict[str, tuple[Any, Any]]
    """The old and the new value of each field that differs."""


class Diff(Value):
    a: int
    b: int
    """The positions that were compared, each the end of a whole command."""
    changes: list[Change]
    truncated: bool


class Step(Value):
    event: EventReport
    changes: list[Change]


def diff(db: Reader, a: Point, b: Point, limit: int | None) -> Diff:
    old, new = db.at(a), db.at(b)
    between = search.Search(min(old.position, new.position), max(old.position, new.position))
    changes = _changes(db, old, new, chain.from_iterable(search.without_text(db, between)))
    found = list(islice(changes, search.most(limit)))
    return Diff(a=old.position, b=new.position, changes=found, truncated=next(changes, None) is not None)


def step(db: Reader, position: int) -> Step:
    """One event, even from the middle of a command, where `at` never stops."""
    if not 1 <= position <= db.position:
        raise Invalid(f"there is no position {position}: the log runs from 1 to {db.position}")
    record = db.record(position)
    old, new = (Past(db.sql, db.settings, at, db.moment) for at in (position - 1, position))
    return Step(event=event_reports(db, [record])[0], changes=list(_changes(db, old, new, [record])))


def _changes(db: Reader, old: Reader, new: Reader, records: Iterable[Record]) -> Iterator[Change]:
    names = Names(db)
    seen: set[tuple[View[Any], str]] = set()
    for record in records:
        touched = [(view, id) for view in VIEWS_OF[type(record.event)] for id in view.keys(record)]
        for view, id in touched:
            if (view, id) in seen:
                continue
            seen.add((view, id))
            was, now = old.get(view, id), new.get(view, id)
            before, after = _fields(was), _fields(now)
            pairs = {name: (before.get(name), after.get(name)) for name in {**after, **before}}
            if fields := {name: pair for name, pair in pairs.items() if _differ(*pair, both=bool(was and now))}:
                change = "changed" if was and now else "added" if now else "removed"
                yield Change(view=view.name, id=id, subject=names.of(view, id), change=change, fields=fields)


def _differ(old: object, new: object, *, both: bool) -> bool:
    """Of a row that is new, only the fields that have a value are shown."""
    return old != new if both else bool(old or new)


def _fields(row: Any) -> dict[str, Any]:
    values = {name: value for name, value in row._asdict().items() if name not in _BOOKKEEPING} if row else {}
    return dict(_flattened(to_jsonable_python(values), ""))


def _flattened(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict) and not prefix:
            yield from _flattened(value, f"{name}.")
        else:
            yield prefix + name, (utc(value) if value else None) if is_time(name, value) else value
