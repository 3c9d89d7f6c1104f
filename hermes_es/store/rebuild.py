"""Rebuilding every view from the log, beside live writers.

Events are folded outside the write lock into shadow tables, a batch at a time, and the last batch swaps them in. How
far it has got is stored with each batch, so a rebuild that is killed goes on later, and two at once share the work.
"""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager

from hermes_es.store import log
from hermes_es.store.database import Database, Sql
from hermes_es.store.layout import LAYOUTS, SIGNATURE, TABLES
from hermes_es.store.schema import get_meta, put_meta
from hermes_es.store.tables import Tables

Progress = Callable[[int, int], None]
"""Told how much is done, and of how much."""
Writing = Callable[[], AbstractContextManager[Sql]]
BATCH = 50_000
_SHADOW = "_shadow"


def rebuild(database: Database, writing: Writing, progress: Progress | None = None) -> int:
    """Returns the position that the views have reached."""
    with writing() as sql:
        generation, done = _resume(sql)
    suffix = f"{_SHADOW}{generation}"
    tables = Tables(suffix)
    while True:
        with database.read() as sql:
            head = log.head(sql)[0]
            until = min(done + BATCH, head)
            if _mark(sql) == (generation, done):
                _fold(sql, tables, done, until)
        with writing() as sql:
            if _mark(sql) != (generation, done):  # another process got further, or an erasure began it anew
                if _mark(sql) is None and get_meta(sql, "generation") == str(generation):
                    return log.head(sql)[0]
                generation, done = _resume(sql)
                suffix = f"{_SHADOW}{generation}"
                tables = Tables(suffix)
                continue
            last = until == head
            if last:
                head = log.head(sql)[0]
                _fold(sql, tables, until, head)
            tables.write_all(sql)
            done = head if last else until
            put_meta(sql, "rebuild", None if last else f"{SIGNATURE} {generation} {done}")
            if last:
                _swap(sql, suffix, generation)
        if progress:
            progress(done, head)
        if last:
            return done


def abandon(sql: Sql) -> None:
    """Drop an unfinished rebuild. One that is going on begins again."""
    for table in sorted(sql.tables()):
        if table.partition(_SHADOW)[0] in TABLES and _SHADOW in table:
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
    collecting = gc.isenabled()
    gc.disable()  # rows hold no cycles, and looking for some costs a fifth of the time
    try:
        for page in log.replay(sql, after, until):
            for record in page:
                tables.apply(sql, record)
    finally:
        if collecting:
            gc.enable()


def _swap(sql: Sql, suffix: str, generation: int) -> None:
    sql.exclude_readers()
    for table in TABLES:
        sql.run(f"DROP TABLE IF EXISTS {table}")
        sql.run(f"ALTER TABLE {table}{suffix} RENAME TO {table}")
    put_meta(sql, "views", SIGNATURE)
    put_meta(sql, "generation", str(generation))
