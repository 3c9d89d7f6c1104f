"""The store: commands go in, and are answered once their commit is on disk."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic

from hermes_es.domain.errors import StoreError
from hermes_es.domain.machine import Record
from hermes_es.ports import Clock, Entropy
from hermes_es.settings import Settings
from hermes_es.store import log, schema
from hermes_es.store.database import Database, Sql
from hermes_es.store.group import Group
from hermes_es.store.layout import SIGNATURE, TABLES
from hermes_es.store.mapper import FORMAT, GENESIS
from hermes_es.store.reader import Reader
from hermes_es.store.rebuild import Progress, rebuild
from hermes_es.store.tables import Tables
from hermes_es.store.transaction import Command, T, Transaction

ERASING = "erasing"
"""The key in `meta` that stands while deleted text may linger in the database's files."""
_State = tuple[int, bytes, str, str, str]
"""The head's position and hash, then the format, the views' signature and their generation."""
_MOST_CAUGHT_UP = 2000
_INTERRUPTED = "the commit was interrupted, so the command may or may not be recorded"


class Ticket(Generic[T]):
    """A command on its way through a commit."""

    __slots__ = ("actor", "command", "error", "settled", "value")
    value: T

    def __init__(self, command: Command[T], actor: str) -> None:
        self.command = command
        self.actor = actor
        self.settled = False
        self.error: Exception | None = None

    def result(self) -> T:
        if not self.settled:
            raise StoreError(_INTERRUPTED)
        if self.error:
            raise self.error
        return self.value


class Store:
    def __init__(self, database: Database, settings: Settings, clock: Clock, entropy: Entropy = os.urandom) -> None:
        self.database = database
        self.settings = settings
        self.clock = clock
        self.listeners: list[Callable[[Sequence[Record]], None]] = []
        """Told of each commit's events, in the thread that made it."""
        self._entropy = entropy
        self._group: Group[Ticket[Any]] = Group(self._commit)
        self._writer = threading.Lock()
        self._tables = Tables()
        self._cached_at: _State | None = None
        self._pid = os.getpid()
        self._closed = False

    def prepare(self, progress: Progress | None = None) -> None:
        """Make the store if it is new, and bring its views up to this version."""
        with self.database.read() as sql:
            tables = sql.tables()
            current = "meta" in tables and self._state(sql)[3] == SIGNATURE and tables.issuperset(TABLES)
            erasing = "meta" in tables and schema.get_meta(sql, ERASING)
        if not current:
            with self._writer, self.database.write() as sql:
                schema.create(self.database, sql)
            self.rebuild(progress)
        if erasing:
            self.finish_erasure()

    def finish_erasure(self) -> None:
        """An erasure marks the store in its own transaction, and has succeeded only once this has."""
        with self.database.read() as sql:
            mark = schema.get_meta(sql, ERASING)
        with self._writer:
            self.database.scrub()
        with self.maintenance() as sql:
            if schema.get_meta(sql, ERASING) == mark:
                schema.put_meta(sql, ERASING, None)

    def execute(self, command: Command[T], actor: str) -> T:
        ticket = Ticket(command, actor)
        self._group.join((ticket,))
        return ticket.result()

    def execute_all(self, tickets: Sequence[Ticket[Any]]) -> None:
        self._group.join(tickets)

    @contextmanager
    def read(self) -> Iterator[Reader]:
        self._check_usable()
        with self.database.read() as sql:
            yield Reader(sql, self.settings, log.head(sql)[0], self.clock.now(sql.time()))

    @contextmanager
    def maintenance(self) -> Iterator[Sql]:
        """A transaction under the write lock for what is not an event. Cached rows are dropped."""
        self._check_usable()
        with self._writer, self.database.write() as sql:
            self._state(sql)
            self._cached_at = None
            yield sql

    def rebuild(self, progress: Progress | None = None) -> int:
        return rebuild(self.database, self.maintenance, progress)

    def close(self) -> None:
        with self._writer:
            if not self._closed:
                self._closed = True
                self.database.close()

    def _commit(self, tickets: list[Ticket[Any]]) -> None:
        failure = None
        try:
            with self._writer:
                appended = self._transact(tickets)
        except Exception as error:  # noqa: BLE001  every caller in the commit gets it
            appended, failure = [], error
        for ticket in tickets:
            ticket.error, ticket.settled = failure or ticket.error, True
        for listener in self.listeners if appended else ():
            listener(appended)

    def _transact(self, tickets: list[Ticket[Any]]) -> list[Record]:
        self._check_usable()
        fatal = self.database.errors
        with self.database.write() as sql:
            state = self._state(sql)
            if state[3] != SIGNATURE:
                raise StoreError(f"another version of hermes-es has rebuilt the views of {self.database.name}; restart")
            if state != self._cached_at:  # another process wrote, or the last commit failed
                self._catch_up(sql, state)
            self._cached_at = None
            tx = Transaction(sql, self.settings, state[:2], self.clock.now(sql.time()), self._tables, self._entropy)
            for ticket in tickets:
                try:
                    ticket.value = tx.perform(ticket.command, ticket.actor, fatal)
                except fatal:
                    raise
                except Exception as error:  # noqa: BLE001  its own caller gets it
                    ticket.error = error
            tx.write()
        self._cached_at = (tx.position, tx.hash, *state[2:])
        return tx.appended

    def _catch_up(self, sql: Sql, state: _State) -> None:
        """Drop the cached rows that others have changed; or all, unless the log has only grown by a little."""
        known = self._cached_at
        if known and known[2:] == state[2:] and 0 < state[0] - known[0] <= _MOST_CAUGHT_UP:
            since = f"SELECT hash, originator_id, topic FROM events WHERE {sql.position} >= ? ORDER BY {sql.position}"
            last_known, *news = sql.run(since, (known[0],))
            if last_known[0] == known[1]:
                self._tables.drop((stream, topic) for _, stream, topic in news)
                return
        self._tables = Tables()

    def _state(self, sql: Sql) -> _State:
        ((position, link, stored_format, views, generation),) = sql.run(_state_query(sql.position))
        if views != SIGNATURE or stored_format != str(FORMAT):
            schema.check_versions(self.database.name, stored_format, views)
        return position or 0, link or GENESIS, stored_format, views, generation

    def _check_usable(self) -> None:
        if self._closed:
            raise StoreError("this connection is closed")
        if self._pid != os.getpid():
            raise StoreError("a connection cannot be used after a fork; connect again in the child process")


@cache
def _state_query(position: str) -> str:
    last, meta = f"FROM events ORDER BY {position} DESC LIMIT 1", "SELECT value FROM meta WHERE key ="
    versions = f"({meta} 'format'), ({meta} 'views'), ({meta} 'generation')"
    return f"SELECT (SELECT {position} {last}), (SELECT hash {last}), {versions}"
