"""Exports, whole or by a cursor.

With a cursor, a batch is written under a hidden name, then the cursor moves, then the file is shown. Whenever that is
killed, the cursor tells the next export whether to show the hidden file or to delete it. So each event arrives exactly
once, even if the reader takes files out of the folder.
"""

import fcntl
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from hermes_es.domain.errors import Invalid, Refused
from hermes_es.domain.machine import Record, Value
from hermes_es.history import cursors, files, search
from hermes_es.history.formats import WRITERS, Page, cloud_event
from hermes_es.history.search import Search
from hermes_es.history.tables import TABLES
from hermes_es.store import log
from hermes_es.store.reader import Past, Reader
from hermes_es.store.rebuild import Progress
from hermes_es.store.store import Store

_ROWS_WITH_TEXT = 8
"""A run's row may hold megabytes of output, which the size of its claim does not show."""


class Export(Value):
    path: Path | None
    """None for a stream, and where a cursor found nothing new."""
    rows: int
    position: int
    """How far into the log it reaches."""


class Exporter:
    def __init__(self, store: Store, format: str, table: str, text: bool, progress: Progress | None) -> None:
        if format not in WRITERS or table not in TABLES:
            raise Invalid(f"the format is one of {', '.join(WRITERS)}, and the table one of {', '.join(TABLES)}")
        if format == "cloudevents" and table != "events":
            raise Invalid(f"CloudEvents are events; export {table} as ndjson, csv or parquet")
        self._store, self._format, self._text, self._progress = store, format, text, progress
        self._table, self._table_name = TABLES[table], table

    def write(self, file: BinaryIO, found: Search, *, ended: bool = False) -> int:
        """Returns how many rows it wrote."""
        table, count = self._table, 0
        if table.opening and found.topics:
            raise Invalid("type narrows the events, and no other table")
        found = found._replace(topics=(table.ending if ended else table.opening) or found.topics)

        def counted() -> Iterator[Page]:
            nonlocal count
            for page in self._pages(found):
                count += len(page)
                yield page

        columns = {**table.columns, **dict.fromkeys(table.text_columns if self._text else (), str)}
        WRITERS[self._format](file, columns, counted())
        return count

    def write_new(self, folder: Path, cursor: str, found: Search, actor: str) -> Export:
        cursors.key(cursor)
        if folder.is_file():
            raise Invalid(f"with a cursor the export goes to a folder, and {folder} is a file")
        folder.mkdir(mode=0o700, exist_ok=True)
        with (folder / f".{cursor}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refused(f"another export is using cursor {cursor}") from None
            with self._store.read() as db:
                start = cursors.position(db, cursor)
                if start and (earlier := cursors.table(db.sql, cursor)) not in (None, self._table_name):
                    raise Refused(
                        f"cursor {cursor} follows the {earlier}; give the {self._table_name} a cursor of their own"
                    )
            _settle(folder, cursor, start)
            if found.until <= start:
                return Export(path=None, rows=0, position=start)
            path = folder / f"{cursor}-{start + 1:012}-{found.until:012}.{self._format}"
            hidden = path.with_name(f".{path.name}.partial")
            with files.writing(hidden) as file:
                rows = self.write(file, found._replace(after=max(start, found.after)), ended=True)
            if not rows:
                hidden.unlink()
            self._store.execute(lambda tx: self._move(tx, cursor, start, found.until), actor)
            _settle(folder, cursor, found.until)
        return Export(path=path if rows else None, rows=rows, position=found.until)

    def _move(self, db: Reader, cursor: str, start: int, until: int) -> None:
        cursors.move(db, cursor, until, expected=start)
        cursors.set_table(db.sql, cursor, self._table_name)

    def _pages(self, found: Search) -> Iterator[Page]:
        table, text = self._table, self._text
        with self._store.read() as db:
            source = f"urn:hermes-es:store:{cursors.link(db, 1).hex()[:16]}"

        def rows(db: Reader, records: Sequence[Record]) -> Page:
            then = Past(db.sql, db.settings, found.until, db.moment) if found.until < db.position else db
            page = [row for record in records if (row := table.row(then, record, text))]
            if self._progress and records:
                self._progress(records[-1].position - found.after, found.until - found.after)
            return [cloud_event(row, source) for row in page] if self._format == "cloudevents" else page

        loaded = log.WITH_TEXT if text and not table.opening else log.NO_TEXT
        size = _ROWS_WITH_TEXT if text and table.opening else search.PAGE
        return search.pages(self._store.read, found, rows, loaded, size=size)


def _settle(folder: Path, cursor: str, position: int) -> None:
    """Show the hidden file that the cursor has moved past, and delete one that it has not."""
    batch = rf"{re.escape(cursor)}-\d{{12}}-(?P<end>\d{{12}})\.[a-z]+"
    for path in sorted(folder.iterdir()):
        if hidden := re.fullmatch(rf"\.({batch})\.partial", path.name):
            path.rename(folder / hidden[1]) if int(hidden["end"]) == position else path.unlink()
        elif (shown := re.fullmatch(batch, path.name)) and int(shown["end"]) > position:
            raise Refused(f"{path} reaches past cursor {cursor} ({position}), as after a restore; use a new folder")
    files.sync(folder)
