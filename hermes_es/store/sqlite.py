"""The SQLite database: eventsourcing's pool and recorder, made durable and safe for several processes."""

import os
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from math import nan
from pathlib import Path

from eventsourcing.persistence import Notification, PersistenceError
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteConnection, SQLiteConnectionPool, SQLiteDatastore

from hermes_es.domain.errors import StoreError
from hermes_es.store.database import Rows, Sql
from hermes_es.store.filelock import WriteLock

TAIL_SECONDS = 0.05
_ROWS_AT_ONCE = 1024
_BULK_ROWS = 5000
_SHARED_FILE_SYSTEMS = ("nfs", "cifs", "smb", "9p", "virtiofs", "fuse.sshfs", "fuse.grpcfuse", "afpfs")
_WRITER_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = FAST",
    "cache_size = -64000",
    "journal_size_limit = 67108864",
)
_ADVICE = {
    "SQLITE_FULL": "the disk is full. Free some space; nothing that was acknowledged is lost",
    "SQLITE_IOERR": "the disk may be full or failing. Nothing that was acknowledged is lost",
    "SQLITE_CORRUPT": "the file is damaged. Keep a copy of the home, then `hermes-es restore` a backup",
    "SQLITE_NOTADB": "the file is damaged, or is not a hermes-es store. Keep a copy, then `hermes-es restore` a backup",
}


class _ReaderPool(SQLiteConnectionPool):
    def _create_connection(self) -> SQLiteConnection:
        connection = _connect(self.db_name)
        connection.row_factory = sqlite3.Row  # the recorder reads columns by name
        return SQLiteConnection(connection, max_age=None)


class _Recorder(SQLiteApplicationRecorder):
    def construct_create_table_statements(self) -> list[str]:
        # The position is declared, as VACUUM may renumber an implicit rowid.
        return [
            "CREATE TABLE events (rowid INTEGER PRIMARY KEY, originator_id TEXT NOT NULL, "
            "originator_version INTEGER NOT NULL, topic TEXT NOT NULL, state BLOB NOT NULL, hash BLOB NOT NULL, "
            "UNIQUE (originator_id, originator_version))"
        ]


class _Sql:
    position = "rowid"

    def __init__(self, cursor: sqlite3.Cursor) -> None:
        cursor.row_factory = None
        self._cursor = cursor

    def run(self, statement: str, params: Sequence[object] = ()) -> Rows:
        if statement.startswith("CREATE"):
            statement = statement.replace("BIGINT", "INTEGER").replace("BYTEA", "BLOB")
        return self._cursor.execute(statement, params).fetchall()

    def put(self, table: str, columns: Sequence[str], rows: Rows, update: Sequence[str] = ()) -> None:
        """Many rows go in one statement, for the driver must win the GIL back after each."""
        most = min(
            _ROWS_AT_ONCE, self._cursor.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // len(columns)
        )
        if table == "contents" and any(len(row[-1]) > 65536 for row in rows):
            most = 1  # a statement keeps a copy of its values for as long as it is cached
        start = 0
        while start < len(rows):
            count = min(1 << (len(rows) - start).bit_length() - 1, most)  # few sizes, so few are compiled
            # SQLite stores NaN as NULL, and the driver binds it seven times quicker than None.
            values = [nan if value is None else value for row in rows[start : start + count] for value in row]
            self._cursor.execute(_insert(table, columns, update, count), values)
            start += count

    def tables(self) -> set[str]:
        return {name for (name,) in self.run("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def time(self) -> None:
        return None

    def prefer_index(self, table: str, column: str) -> None:
        """Without statistics, which are never gathered, it does."""

    def exclude_readers(self) -> None:
        """A snapshot covers the schema too."""


class SQLite:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, PersistenceError)

    def __init__(self, path: Path, lock_seconds: float = 30) -> None:
        self.path = path
        self.name = str(path)
        self._read_only = f"{path.as_uri()}?mode=ro"
        self._datastore = SQLiteDatastore(self._read_only, originator_id_type="text")
        self._datastore.pool = _ReaderPool(db_name=self._read_only, pool_size=8, max_overflow=500, pool_timeout=30)
        self.recorder = _Recorder(self._datastore, "events")
        self._writer: sqlite3.Connection | None = None
        self._changes = 0
        try:
            self._lock = WriteLock(path.with_suffix(".lock"), lock_seconds)
            if not path.exists() or not path.stat().st_size:
                with self._lock:
                    self._open_writer()
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    @contextmanager
    def read(self) -> Iterator[Sql]:
        with self._explained(), self._datastore.transaction(commit=False) as cursor:
            yield _Sql(cursor.sqlite_cursor)

    @contextmanager
    def write(self) -> Iterator[Sql]:
        try:
            with self._lock:
                writer = self._writer or self._open_writer()
                if writer.total_changes - self._changes > _BULK_ROWS:  # a reader may have held its checkpoint up
                    writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                self._changes = writer.total_changes
                try:
                    yield _Sql(writer.execute("BEGIN IMMEDIATE"))
                    writer.execute("COMMIT")
                except BaseException:
                    writer.rollback()
                    raise
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def create_log(self, sql: Sql) -> None:
        for statement in self.recorder.create_table_statements:
            sql.run(statement)

    def notifications(self, start: int, stop: int, limit: int, topics: Sequence[str] = ()) -> Sequence[Notification]:
        with self._explained():
            return self.recorder.select_notifications(start, limit, stop, topics)

    @asynccontextmanager
    async def tail(self) -> AsyncIterator[Callable[[int], Awaitable[Rows]]]:
        import asyncio  # commands that only read need neither of these

        import aiosqlite

        statement = "SELECT rowid, originator_id, topic FROM events WHERE rowid > ? ORDER BY rowid LIMIT 50000"

        async def after(position: int) -> Rows:
            await asyncio.sleep(TAIL_SECONDS)
            return list(await connection.execute_fetchall(statement, (position,)))

        with self._explained():
            async with aiosqlite.connect(self._read_only, uri=True) as connection:
                yield after

    def scrub(self) -> None:
        """Rows that once moved between pages left copies, which only VACUUM removes. Then the write-ahead log goes."""
        with self._explained(), self._lock:
            writer = self._writer or self._open_writer()
            writer.executescript("PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY")
            busy = writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if busy:
            raise StoreError(
                f"erased text is still in {self.path}-wal, as a reader holds it open; end that and try again"
            )

    def close(self) -> None:
        self._datastore.close()
        try:
            if self._writer:
                with self._explained(), self._lock:  # the last connection checkpoints as it closes
                    self._writer.close()
        finally:
            self._lock.close()

    def _open_writer(self) -> sqlite3.Connection:
        check_file_system(self.path)
        if not self.path.exists():  # opening a live file outside SQLite would drop this process's locks on it
            os.close(os.open(self.path, os.O_CREAT, 0o600))
        writer = _connect(self.path.as_uri())
        (mode,) = writer.execute("PRAGMA journal_mode = WAL").fetchone()
        if mode != "wal":
            raise StoreError(
                f"{self.path} cannot use a write-ahead log (its mode is {mode}); put the home on a local disk"
            )
        for pragma in _WRITER_PRAGMAS:
            writer.execute(f"PRAGMA {pragma}")
        self._writer = writer
        return writer

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            raise self._explain(error) from error

    def _explain(self, error: BaseException) -> StoreError:
        while isinstance(error, PersistenceError) and error.__cause__:
            error = error.__cause__
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        return StoreError(": ".join(filter(None, (f"cannot use {self.path}", str(error), _ADVICE.get(code)))))


def check_file_system(path: Path) -> None:
    """A write-ahead log needs shared memory, and corrupts where hosts only share files."""
    import psutil  # only writers need it

    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    if kind.startswith(_SHARED_FILE_SYSTEMS):
        raise StoreError(
            f"{path} is on {kind}, where SQLite corrupts its files. Put the home on a local disk or a named volume "
            '(--home), or set store = "postgresql://..."'
        )


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, check_same_thread=False, isolation_level=None, cached_statements=512)
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


@lru_cache(maxsize=256)
def _insert(table: str, columns: Sequence[str], update: Sequence[str], count: int) -> str:
    values = ", ".join([f"({', '.join('?' * len(columns))})"] * count)
    statement = f"INSERT OR FAIL INTO {table} ({', '.join(columns)}) VALUES {values}"
    changes = ", ".join(f"{column} = excluded.{column}" for column in update)
    return f"{statement} ON CONFLICT (opened) DO UPDATE SET {changes}" if update else statement
