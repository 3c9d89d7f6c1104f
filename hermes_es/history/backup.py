"""Backups, and putting one back. A backup is a SQLite store that has the log, its text and the cursors, and no views.

The log is copied row by row from one snapshot, so the same code serves a live store and moves one between databases.
"""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hermes_es.commands import restore
from hermes_es.domain.errors import Invalid, Refused
from hermes_es.domain.machine import Value
from hermes_es.history import cursors, files
from hermes_es.history.verify import show_head, stored_pages, verify
from hermes_es.ports import Clock
from hermes_es.settings import Settings
from hermes_es.store import log, rebuild, schema
from hermes_es.store.database import Database, Sql
from hermes_es.store.rebuild import Progress
from hermes_es.store.sqlite import SQLite
from hermes_es.store.store import Store

_HEAD = "backup_head"


class Backup(Value):
    path: Path
    position: int
    head: str


def back_up(database: Database, home: Path, path: Path, progress: Progress | None, *, check: bool = True) -> Backup:
    """A copy that `restore` would refuse never takes the place of an earlier backup. It is kept under another name."""
    with files.staging(home) as folder:
        staged = Path(folder, "events.db")
        with closing(SQLite(staged)) as copy, copy.write() as target, database.read() as source:
            schema.create(copy, target)
            _copy(source, target, progress)
            position, link = log.head(target)
            schema.put_meta(target, _HEAD, show_head(position, link))
        fault = _fault(staged, progress) if check else None
        kept = path.with_name(f"{path.name}.unverified") if fault else path
        with files.replacing(kept) as file, staged.open("rb") as finished:
            shutil.copyfileobj(finished, file)
    if fault:
        raise Refused(f"the store {fault}. {path} was not written; the faulty copy is {kept}. Run `hermes-es verify`")
    return Backup(path=path, position=position, head=show_head(position, link))


@contextmanager
def verified_copy(path: Path, home: Path, progress: Progress | None) -> Iterator[Path]:
    """A private copy of a backup that has been found sound. The backup itself is only read."""
    journal = path.with_name(f"{path.name}-wal")
    if not path.is_file() or not path.stat().st_size:
        raise Invalid(f"{path} is missing or empty")
    if journal.exists() and journal.stat().st_size:
        raise Refused(f"{path} is a store with part of its log in {journal.name}; run `hermes-es backup` on its home")
    with files.staging(home) as folder:
        staged = Path(folder, "events.db")
        staged.touch(0o600)
        shutil.copyfile(path, staged)
        if fault := _fault(staged, progress):
            raise Refused(f"{path} {fault}. Nothing was restored")
        with closing(SQLite(staged)) as database, database.write() as sql:
            if schema.get_meta(sql, _HEAD) not in (None, show_head(*log.head(sql))):
                raise Refused(f"{path} was shortened or rewritten after it was made, so nothing was restored")
            schema.put_meta(sql, _HEAD, None)
            schema.put_meta(sql, "views", None)
        yield staged


def _fault(staged: Path, progress: Progress | None) -> str | None:
    with closing(SQLite(staged)) as database:
        found = verify(database, None, progress, views=False)  # they are rebuilt
    if found.ok:
        return None
    place = f" at position {found.first_bad_position}" if found.first_bad_position else ""
    problem = found.findings[0].problem.replace(str(staged), "it").partition(". Keep a copy")[0]
    return f"does not verify{place}: {problem}"


def make_present(
    staged: Path, settings: Settings, clock: Clock, actor: str, progress: Progress | None
) -> tuple[int, Counter[str]]:
    """Record the restore in the copy, so that no process ever sees the backup's log without it."""
    with closing(Store(SQLite(staged), settings, clock)) as store:
        store.prepare(progress)
        return store.execute(lambda tx: (tx.position, restore.restore(tx)), actor)


def install(staged: Path, store: Store, position: int, progress: Progress | None) -> None:
    """Replace a store's log in one transaction, unless it has gone on from `position`."""
    with closing(SQLite(staged)) as copy, copy.read() as source, store.maintenance() as target:
        if log.head(target)[0] != position:
            raise Refused("something wrote to the store meanwhile, so nothing was restored; stop it and try again")
        for table in ("events", "contents"):
            target.run(f"DELETE FROM {table}")
        for key in cursors.entries(target):
            schema.put_meta(target, key, None)
        rebuild.abandon(target)
        schema.put_meta(target, "views", None)
        _copy(source, target, progress)
    store.prepare(progress)


def swap_files(staged: Path, path: Path, aside: Path) -> Path | None:
    """For a SQLite store that is missing or cannot be read. What there is of it is moved aside, and returned."""
    for ending in ("-wal", "-shm", ""):
        if (part := path.with_name(path.name + ending)).exists():
            if ending:
                part.rename(aside.with_name(aside.name + ending))
            else:
                os.link(part, aside)  # the home is never without a store
    staged.replace(path)
    files.sync(path.parent)
    return aside if aside.exists() else None


def _copy(source: Sql, target: Sql, progress: Progress | None) -> None:
    total = log.head(source)[0]
    columns = (target.position, "originator_id", "originator_version", "topic", "state", "hash")
    for events, contents in stored_pages(source):
        target.put("events", columns, events)
        target.put("contents", ("position", "salt", "body"), contents)
        if progress:
            progress(events[-1][0], total)
    for key, value in cursors.entries(source).items():
        schema.put_meta(target, key, value)
