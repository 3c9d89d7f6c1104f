"""Rebuilding every view from the log, beside live writers.

Events are folded outside the write lock into shadow tables, a batch at a time, and the last batch swaps them in. How
far it has got is stored with each batch, so a rebuild that is killed goes on later, and two at once share the work.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager

from hermes_es.store import log
from hermes_es.store.bulk import uncollected
from hermes_es.store.database import Database, Sql
from hermes_es.store.layout import LAYOUTS, SIGNATURE, TABLES
from hermes_es.store.schema import get_meta, put_meta
from hermes_es.store.tables import Put, Tables

Progress = Callable[[int, int], None]
"""Told how much is done, and of how much."""
Writing = Callable[[], AbstractContextManager[Sql]]
BATCH = 50_000
_SNAPSHOT_EVENTS = 2000
"""Reading is done in short snapshots, for SQLite cannot reuse its write-ahead log while an old one is open."""
_SHADOW = "_shadow"


def rebuild(database: Database, writing: Writing, progress: Progress | None = None) -> int:
    """Returns the position that the views have reached."""
    generation = None
    while True:
        with writing() as sql:
            if _mark(sql) is None and generation and get_meta(sql, "generation") == str(generation):
                return log.head(sql)[0]  # another process has finished it
            generation, done = _resume(sql)
        tables = Tables(f"{_SHADOW}{generation}")
        folded = _approach(database, writing, tables, (generation, done), progress)
        with writing() as sql:
            if folded is None or _mark(sql) != (generation, folded[0]):
                continue  # another process got further, or an erasure began it anew
            head = log.head(sql)[0]
            _fold(sql, tables, folded[1], head)
            for put in tables.all_changes():
                sql.put(*put)
            _swap(sql, generation)
        if progress:
            progress(head, head)
        return head


def _approach(
    database: Database, writing: Writing, tables: Tables, mark: tuple[int, int], progress: Progress | None
) -> tuple[int, int] | None:
    """Fold up to the head, and store all but the last batch. Returns how far it is stored and how far folded.

    A second thread stores each batch while the next is folded, as the database does its part outside the GIL.
    """
    generation, stored = mark
    folded = stored
    storing: Future[bool] | None = None
    with uncollected(), ThreadPoolExecutor(1, "hermes-es-rebuild") as thread:
        while True:
            with database.read() as sql:
                head = log.head(sql)[0]
            until = min(folded + BATCH, head)
            for start in range(folded, until, _SNAPSHOT_EVENTS):
                with database.read() as sql:
                    if _mark(sql) not in ((generation, stored), (generation, folded)):
                        return None
                    _fold(sql, tables, start, min(start + _SNAPSHOT_EVENTS, until))
            puts = tables.all_changes() if until < head else []
            if storing and not storing.result():
                return None
            stored, folded = folded, until
            if storing and progress:
                progress(stored, head)
            if until == head:
                return stored, folded
            storing = thread.submit(_store, writing, puts, (generation, stored), folded)


def _store(writing: Writing, puts: list[Put], mark: tuple[int, int], until: int) -> bool:
    with writing() as sql:
        if _mark(sql) != mark:
            return False
        for put in puts:
            sql.put(*put)
        put_meta(sql, "rebuild", f"{SIGNATURE} {mark[0]} {until}")
    return True


def abandon(sql: Sql) -> None:
    """Drop an unfinished rebuild. One that is going on begins again."""
    if shadows := sorted(table for table in sql.tables() if _SHADOW in table and table.partition(_SHADOW)[0] in TABLES):
        sql.exclude_readers()
    for table in shadows:
        sql.run(f"DROP TABLE {table}")
    put_meta(sql, "rebuild", None)


def _mark(sql: Sql) -> tuple[int, int] | None:
    signature, generation, done = (get_meta(sql, "rebuild") or "none 0 0").split()
    return (int(generation), int(done)) if signature == SIGNATURE else None


def _resume(sql: Sql) -> tuple[int, int]:
    if mark := _mark(sql):
        return mark
    abandon(sql)
    generation = int(get_meta(sql, "rebuilds") or 0) + 1
    for layout in LAYOUTS.values():
        layout.create(sql, f"{_SHADOW}{generation}")
    put_meta(sql, "rebuilds", str(generation))
    put_meta(sql, "rebuild", f"{SIGNATURE} {generation} 0")
    return generation, 0


def _fold(sql: Sql, tables: Tables, after: int, until: int) -> None:
    for page in log.replay(sql, after, until):
        for record in page:
            tables.apply(sql, record)


def _swap(sql: Sql, generation: int) -> None:
    sql.exclude_readers()
    for table in TABLES:
        sql.run(f"DROP TABLE IF EXISTS {table}")
        sql.run(f"ALTER TABLE {table}{_SHADOW}{generation} RENAME TO {table}")
    put_meta(sql, "rebuild", None)
    put_meta(sql, "views", SIGNATURE)
    put_meta(sql, "generation", str(generation))
