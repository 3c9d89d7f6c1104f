"""What a view is, and what its queries may ask of the store."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from hermes_es.domain.errors import Invalid, NotFound
from hermes_es.domain.machine import Event, Machine, Record, Row, S

R = TypeVar("R", bound=Row)


@dataclass(frozen=True, eq=False)
class View(Generic[R]):
    """A table of named tuples. Each row is a fold over the events of one stream, and an event opens at most one."""

    name: str
    row: Callable[..., R]
    events: Collection[type[Event]]
    fold: Callable[[R, Record], R]
    keys: Callable[[Record], Iterable[str]]
    """The ids of the rows that an event changes."""
    opens: Collection[type[Event]] = ()
    """Events whose row is always new, so that it need not be looked up."""
    indexes: Mapping[str, str] = field(default_factory=dict)
    """SQL that follows the table's name. A query uses a partial index only if it repeats the condition exactly."""
    fixed: Collection[str] = ()
    """Indexed columns that never change. Leaving them out of updates saves writing their index."""
    lasting: bool = False
    """Most rows keep changing for ever, so finding those open at a past position needs no index."""
    machine: Machine[Any] | None = None


def states(name: str, machine: Machine[S], **options: Any) -> View[S]:
    """The view whose rows are a machine's states. Loading a stream is then reading one row, however long it is."""
    return View(name, machine.initial, machine.events, machine.evolve, _own_stream, machine=machine, **options)


def _own_stream(record: Record) -> tuple[str]:
    return (record.stream,)


def own_position(record: Record) -> tuple[str]:
    """The key of a view that has one row for each event."""
    return (str(record.position),)


class Source(Protocol):
    """The views at one position: live, inside a command, or in the past. SQL is what both databases accept."""

    position: int

    def get(self, view: View[R], id: str) -> R | None: ...

    def select(
        self,
        view: View[R],
        where: str = "",
        params: Sequence[object] = (),
        order: str = "opened",
        limit: int | None = None,
    ) -> Sequence[R]: ...

    def among(self, where: str, params: Sequence[object] = (), events: Collection[type[Event]] = ()) -> "Source":
        """A promise about the next query, which spares the past from refolding other rows.

        Each row that it finds meets `where` in the present too, and has had one of `events`, none of them routine.
        """

    def column(self, view: View[Any], name: str, where: str = "", params: Sequence[object] = ()) -> Sequence[Any]: ...

    def count(self, view: View[Any], where: str = "", params: Sequence[object] = ()) -> int: ...


def matching(conditions: Mapping[str, object]) -> tuple[str, list[object]]:
    """A `where` and its parameters, from those conditions whose value is not None."""
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return " AND ".join(given), list(given.values())


def could_name(ref: object) -> bool:
    """Whether a row could have a caller's id, key or name. None has a NUL, which PostgreSQL refuses even in a query."""
    if not isinstance(ref, str):
        raise Invalid(f"an id, a key or a name must be text, and this is of type {type(ref).__name__}")
    return "\0" not in ref


def named(db: Source, view: View[R], column: str, value: str) -> Sequence[R]:
    """Rows by a column that never changes, except that it holds the row's id where its text has been erased."""
    if not could_name(value):
        return []
    return db.among(f"{column} = ? OR id = ?", (value, value)).select(view, f"{column} = ?", (value,))


def find_by_prefix(db: Source, view: View[R], ref: str, what: str) -> R:
    """A row by its id, or by a prefix that only it has."""
    found: Sequence[R] = []
    if could_name(ref) and ref and ref.isprintable():
        if row := db.get(view, ref):
            return row
        found = db.select(view, "id >= ? AND id < ?", (ref, ref + "z"), "id", 2)
    if len(found) > 1:
        raise Invalid(f"more than one {what} starts with {ref!r}: {found[0].id}, {found[1].id}")
    if not found:
        raise NotFound(f"there is no {what} {ref[:80]!r}")
    return found[0]
