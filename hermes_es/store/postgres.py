"""The PostgreSQL database: eventsourcing's pool and recorder, with one lock that every writer on every host takes.

Positions are given out under that lock, never by a sequence, so they have no gaps and commit in order.
"""

import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from itertools import count
from typing import Any

import orjson
import psycopg
from eventsourcing.persistence import Notification, PersistenceError
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row, tuple_row

from hermes_es.domain.errors import Invalid, StoreError
from hermes_es.store.database import Rows, Sql
from projections.batching import batches

NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_LOCK = "hashtext('hermes-es ' || current_schema())"
_HOLDER = (
    "SELECT application_name, pid, client_addr FROM pg_locks JOIN pg_stat_activity USING (pid) "
    f"WHERE locktype = 'advisory' AND granted AND datname = current_database() AND objid = {_LOCK}::oid"
)
_TAIL_PAUSE_SECONDS = 0.01


class _Sql:
    position = "notification_id"

    def __init__(self, connection: psycopg.Connection[Any], opening: str) -> None:
        self._cursor = psycopg.RawCursor(connection, row_factory=tuple_row)  # others parse a long statement each time
        self._cursor.execute(f"{opening}; SELECT {NOW}", prepare=False)
        self._time: int = self._cursor.set_result(-1).fetchall()[0][0]
        self.head: Sequence[Any] | None = None
        """The last event that this transaction appended."""

    def run(self, statement: str, params: Sequence[object] = ()) -> Rows:
        if any(isinstance(param, str) and "\0" in param for param in params):
            raise Invalid("a name or an id cannot hold a NUL character")
        self._cursor.execute(_translate(statement), params)
        return self._cursor.fetchall() if self._cursor.rownumber is not None else []

    def put(self, table: str, columns: Sequence[str], rows: Rows, update: Sequence[str] = ()) -> None:
        """Many rows go as one JSON parameter, which is several times quicker than binding each value."""
        statement = _insert(table, tuple(columns), tuple(update))
        for some in batches(rows, 5000):
            objects = [dict(zip(columns, row, strict=True)) for row in some]
            self._cursor.execute(statement, (orjson.dumps(objects, default=lambda data: "\\x" + data.hex()).decode(),))
        if table == "events" and rows:
            self.head = (rows[-1][0], rows[-1][-1])

    def tables(self) -> set[str]:
        return {name for (name,) in self.run("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")}

    def time(self) -> int:
        return self._time

    def prefer_index(self, table: str, column: str) -> None:
        """Told that one job has nearly all runs, the planner would go through them all to find another job's."""
        self.run(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0")

    def exclude_readers(self) -> None:
        """Ask briefly and often: while a request for the lock waits, it holds up every new reader."""
        ((patience,),) = self.run("SHOW lock_timeout")
        for tries_left in range(100, -1, -1):
            try:
                self._cursor.execute("SAVEPOINT ask; SET LOCAL lock_timeout = 100; LOCK TABLE meta", prepare=False)
            except psycopg.errors.LockNotAvailable:
                if not tries_left:
                    raise StoreError("a long read keeps the views from being replaced; try again") from None
                self._cursor.execute("ROLLBACK TO ask")
                time.sleep(0.1)
            else:  # what follows may have to wait until autovacuum gives way, which takes a second
                self.run("SELECT set_config('lock_timeout', ?, true)", (patience,))
                return


class Postgres:
    errors: tuple[type[Exception], ...] = (psycopg.Error, PersistenceError)

    def __init__(self, url: str, lock_seconds: float, lease_seconds: float, holder: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # its text may quote the password
            raise Invalid("bad setting: store: it must be a URL such as postgresql://user@host/database") from None
        self.name = f"postgresql://{given.get('host', '')}:{given.get('port', 5432)}/{given.get('dbname', '')}"
        self._options: dict[str, Any] = {
            "connect_timeout": 5,
            "keepalives_idle": 5,
            "keepalives_interval": 2,
            "tcp_user_timeout": 20_000,
            "application_name": holder,
            **given,
            "client_encoding": "UTF8",
            "autocommit": True,
        }
        # Every query has its index; without this, a plan made while a table was small would scan it once it is large.
        self._session = f"SET enable_seqscan = off; SET jit = off; SET lock_timeout = {round(lock_seconds * 1000)}"
        self._idle_milliseconds = round(lease_seconds * 500)
        self._writer: psycopg.Connection[Any] | None = None
        with self.explained():
            writer = self._open_writer()  # a pool would hide why it cannot connect
            facts = "SELECT current_schema(), current_setting('server_encoding')"
            ((schema, encoding),) = writer.execute(facts).fetchall()
            if schema is None or encoding != "UTF8":
                raise StoreError(f"{self.name} needs the encoding UTF8, and a schema on its search path")
            self._datastore = PostgresDatastore(
                "", "", "", "", "", schema=schema, max_overflow=15, pre_ping=True, originator_id_type="text"
            )
            self._datastore.pool.kwargs = {**self._options, "row_factory": dict_row}
            self.recorder = PostgresApplicationRecorder(self._datastore, events_table_name="events")
        self._has_meta = False
        self.closers: list[Callable[[], None]] = []
        """For those who made connections of their own."""

    def connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(**self._options)
        connection.execute(self._session)
        return connection

    @contextmanager
    def read(self) -> Iterator[Sql]:
        with self.explained(), self._datastore.get_connection() as connection:
            # The lock comes before the snapshot, so that no reader sees rebuilt tables through an older one.
            lock = "; LOCK meta IN ACCESS SHARE MODE" if self._has_meta else ""
            try:
                sql = _Sql(connection, f"BEGIN ISOLATION LEVEL REPEATABLE READ; {self._session}{lock}")
                self._has_meta = self._has_meta or "meta" in sql.tables()
                yield sql
            finally:
                if not connection.broken:
                    connection.rollback()

    @contextmanager
    def write(self) -> Iterator[Sql]:
        with self.explained():
            try:
                writer, sql = self._begin()
                yield sql
                self._commit(writer, sql)
            except BaseException:
                if self._writer:  # Ctrl-C can leave it in mid-query. Hanging up always rolls back, and frees the lock
                    self._writer.close()
                raise

    def create_log(self, sql: Sql) -> None:
        sql.run(
            "CREATE TABLE events (notification_id BIGINT PRIMARY KEY, originator_id TEXT NOT NULL, "
            "originator_version BIGINT NOT NULL, topic TEXT NOT NULL, state BYTEA NOT NULL, hash BYTEA NOT NULL, "
            "UNIQUE (originator_id, originator_version))"
        )
        sql.run(
            "CREATE TABLE IF NOT EXISTS leases (node TEXT PRIMARY KEY, seen_at BIGINT, since BIGINT, ticked_at BIGINT)"
        )

    def notifications(self, start: int, stop: int, limit: int, topics: Sequence[str] = ()) -> Sequence[Notification]:
        with self.explained():
            return list(self.recorder.select_notifications(start, limit, stop, list(topics)))

    @asynccontextmanager
    async def tail(self) -> AsyncIterator[Callable[[int], Awaitable[Rows]]]:
        import asyncio  # commands that only read do not need it

        columns = "notification_id, originator_id, topic"
        statement = f"SELECT {columns} FROM events WHERE notification_id > %s ORDER BY 1 LIMIT 50000"

        async def after(position: int) -> Rows:
            await asyncio.sleep(_TAIL_PAUSE_SECONDS)
            rows = await (await connection.execute(statement, (position,))).fetchall()
            async for _ in connection.notifies(timeout=0 if rows else 5, stop_after=1):
                pass
            return rows

        with self.explained():
            async with await psycopg.AsyncConnection.connect(**self._options) as connection:
                await connection.execute(f"{self._session}; LISTEN events")
                yield after

    def scrub(self) -> None:
        """The server's own files, its write-ahead log and its backups are beyond reach; this frees the rows' space."""
        with self.explained(), self.connect() as connection:
            connection.execute("VACUUM contents")

    def close(self) -> None:
        for close in self.closers:
            close()
        self._datastore.close()
        if self._writer:
            self._writer.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            raise StoreError(f"cannot use {self.name}: {str(error).strip().splitlines()[0]}") from error

    def _open_writer(self) -> psycopg.Connection[Any]:
        if self._writer:
            self._writer.close()
        self._writer = self.connect()
        # A node that freezes while it holds the lock loses it well within a lease.
        self._writer.execute(
            f"SET idle_in_transaction_session_timeout = {self._idle_milliseconds}; "
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
        return self._writer

    def _begin(self, reconnect: bool = True) -> tuple[psycopg.Connection[Any], _Sql]:
        writer = self._writer if self._writer and not self._writer.closed else self._open_writer()
        try:
            return writer, _Sql(writer, f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_LOCK})")
        except psycopg.errors.LockNotAvailable:
            writer.rollback()
            holders = [
                f"{name} (backend {pid} from {host or 'this host'})" for name, pid, host in writer.execute(_HOLDER)
            ]
            holder = ", ".join(holders) or "another process"
            raise StoreError(f"{holder} has held the write lock of {self.name} past limits.lock_seconds") from None
        except psycopg.Error:
            writer.close()
            if reconnect:  # the server may have restarted since the last commit
                return self._begin(reconnect=False)
            raise

    def _commit(self, writer: psycopg.Connection[Any], sql: _Sql) -> None:
        try:
            writer.execute("NOTIFY events; COMMIT" if sql.head else "COMMIT", prepare=False)
        except psycopg.Error:
            if not (sql.head and self._was_committed(sql.head)):
                raise

    def _was_committed(self, head: Sequence[Any]) -> bool:
        """The answer to a commit was lost. Once the lock is free it is over one way or the other, so look."""
        try:
            if self._writer:
                self._writer.close()
            writer, sql = self._begin()
            found = sql.run("SELECT 1 FROM events WHERE notification_id = ? AND hash = ?", head)
            writer.rollback()
        except psycopg.Error as error:
            raise StoreError(f"{self.name} went away during a commit, which may or may not be recorded") from error
        return bool(found)


@lru_cache(maxsize=1024)
def _translate(statement: str) -> str:
    if statement.startswith("CREATE"):
        statement = statement.replace(" TEXT", ' TEXT COLLATE "C"')  # ids sort by their bytes, as in SQLite
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement)


@lru_cache(maxsize=256)
def _insert(table: str, columns: Sequence[str], update: Sequence[str]) -> str:
    listed, changes = ", ".join(columns), ", ".join(f"{column} = excluded.{column}" for column in update)
    statement = f"INSERT INTO {table} ({listed}) SELECT {listed} FROM json_populate_recordset(NULL::{table}, $1::json)"
    return f"{statement} ON CONFLICT (opened) DO UPDATE SET {changes}" if update else statement
