"""What the store needs from a database. Everything above this is written once for SQLite and PostgreSQL."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Protocol

from eventsourcing.persistence import Notification

Rows = Sequence[Sequence[Any]]


class Sql(Protocol):
    """An open transaction. Statements use `?`, and the column types BIGINT, BOOLEAN, TEXT and BYTEA."""

    position: str
    """The name that the recorder gives to the position column of `events`."""

    def run(self, statement: str, params: Sequence[object] = ()) -> Rows: ...

    def put(self, table: str, columns: Sequence[str], rows: Rows, update: Sequence[str] = ()) -> None:
        """Insert rows. With `update`, a row whose `opened` is there already has those columns set."""

    def tables(self) -> set[str]: ...

    def time(self) -> int | None:
        """The database's clock, where hosts share one."""

    def prefer_index(self, table: str, column: str) -> None:
        """Have queries for one value of a column use its index, however its values are spread."""

    def exclude_readers(self) -> None:
        """Called before tables are replaced, for a database in which a snapshot does not cover that."""


class Database(Protocol):
    name: str
    """How messages name it. It holds no password."""
    errors: tuple[type[Exception], ...]
    """What its driver raises. `read` and `write` turn these into `StoreError`."""

    def read(self) -> AbstractContextManager[Sql]:
        """A consistent snapshot, which may have temporary tables. It never holds up a writer."""

    def write(self) -> AbstractContextManager[Sql]:
        """Take the write lock, and commit to disk on leaving. One thread at a time calls this."""

    def create_log(self, sql: Sql) -> None: ...

    def notifications(
        self, start: int, stop: int, limit: int, topics: Sequence[str] = ()
    ) -> Sequence[Notification]: ...

    def tail(self) -> AbstractAsyncContextManager[Callable[[int], Awaitable[Rows]]]:
        """A function that waits for events past a position, and gives the position, stream and topic of some."""

    def scrub(self) -> None:
        """Rid the files of what has been deleted, or raise."""

    def close(self) -> None: ...
