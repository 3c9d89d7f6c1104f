"""What a command sees: the views, with everything before it in its commit, and a way to append."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Concatenate, TypeVar

from hermes_es.domain.machine import Event, P, Record, S
from hermes_es.domain.times import Moment
from hermes_es.ports import Entropy
from hermes_es.settings import Settings
from hermes_es.store import log
from hermes_es.store.database import Rows, Sql
from hermes_es.store.mapper import Content, Stored, to_stored
from hermes_es.store.reader import Point, Reader
from hermes_es.store.tables import Tables, Undo
from projections.view import R, View

T = TypeVar("T")
Command = Callable[["Transaction"], T]


class Transaction(Reader):
    def __init__(
        self, sql: Sql, settings: Settings, head: tuple[int, bytes], moment: Moment, tables: Tables, entropy: Entropy
    ) -> None:
        super().__init__(sql, settings, head[0], moment)
        self.actor = ""
        self.appended: list[Record] = []
        self.hash = head[1]
        self._base = head[0]
        self._tables = tables
        self._entropy = entropy
        self._stored: list[Stored] = []
        self._contents: list[Content] = []
        self._undo: Undo = []
        self._command = self._cause = 0

    def token(self, size: int = 12) -> str:
        """Random hex digits, two for each byte."""
        return self._entropy(size).hex()

    def decide(
        self,
        view: View[S],
        id: str,
        rule: Callable[Concatenate[S, P], Sequence[Event]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Sequence[Event]:
        """Put one of a machine's commands to a stream, and append what it yields."""
        if view.machine is None:
            raise TypeError(f"{view.name} is not the view of a machine")
        events = view.machine.decide(self.need(view, id), rule, *args, **kwargs)
        if events:
            self.append(view, id, *events)
        return events

    def open(self, view: View[S], id: str, *events: Event) -> S:
        """Start a stream whose id is known to be new, without looking it up."""
        self._tables.remember(view, None, id)
        return self.append(view, id, *events)

    def append(self, view: View[S], id: str, *events: Event) -> S:
        """Append what the machine's table allows, and return the new state."""
        tables, sql = self._tables, self.sql
        state: Any = tables.get(sql, view, id) or view.row(id)
        for event in events:
            position, cause = self.position + 1, max(state.changed, self._cause) or None
            record = Record(position, id, state.version + 1, self.now, self.actor, self._command, cause, event)
            stored, content = to_stored(record, self.hash, self._entropy)
            tables.apply(sql, record, self._undo)
            self.appended.append(record)
            self._stored.append(stored)
            if content:
                self._contents.append(content)
            self.position, self.hash = position, stored[-1]
            state = tables.rows[view][id]
        latest: S = state
        return latest

    @contextmanager
    def because(self, position: int) -> Iterator[None]:
        """Name an event of another stream as the cause. Otherwise it is the stream's own previous event."""
        outer, self._cause = self._cause, position
        try:
            yield
        finally:
            self._cause = outer

    def get(self, view: View[R], id: str) -> R | None:
        return self._tables.rows[view].get(id) or self._tables.get(self.sql, view, id)

    def need(self, view: View[R], id: str) -> R:
        return self._tables.rows[view].get(id) or super().need(view, id)

    def select(
        self,
        view: View[R],
        where: str = "",
        params: Sequence[object] = (),
        order: str = "opened",
        limit: int | None = None,
    ) -> Sequence[R]:
        answers, question = self._tables.answers[view], (where, *params, order, limit)
        if question not in answers:
            answers[question] = super().select(view, where, params, order, limit)
            for row in answers[question]:
                self._tables.remember(view, row, row.id)
        rows: Sequence[R] = answers[question]
        return rows

    def records(self, positions: Iterable[int], text: Collection[str] = log.WITH_TEXT) -> dict[int, Record]:
        wanted = set(positions)
        fresh = {position: self.appended[position - self._base - 1] for position in wanted if position > self._base}
        return fresh | super().records(wanted - fresh.keys(), text)

    def at(self, point: Point) -> Reader:
        if point is not None:
            raise ValueError("a command cannot read the past")
        return self

    def perform(self, command: Command[T], actor: str, fatal: tuple[type[Exception], ...]) -> T:
        """Run one command. If it raises, it leaves no trace and its neighbours in the commit go on."""
        position, link, contents = self.position, self.hash, len(self._contents)
        self.actor, self._command, self._undo = actor, position + 1, []
        try:
            return command(self)
        except fatal:
            raise
        except Exception:
            self._tables.undo(self.sql, self._undo, position)
            del self.appended[position - self._base :], self._stored[position - self._base :], self._contents[contents:]
            self.position, self.hash = position, link
            raise

    def write(self) -> None:
        if self._stored:
            columns = (self.sql.position, "originator_id", "originator_version", "topic", "state", "hash")
            self.sql.put("events", columns, self._stored)
        if self._contents:
            self.sql.put("contents", ("position", "salt", "body"), self._contents)
        for put in self._tables.all_changes():
            self.sql.put(*put)

    def _query(self, view: View[Any], columns: str, where: str, params: Sequence[object], tail: str) -> Rows:
        self.sql.put(*self._tables.changes(view))
        return super()._query(view, columns, where, params, tail)
