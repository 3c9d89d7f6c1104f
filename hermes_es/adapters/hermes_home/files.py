"""Hermes's files, read without leaving a trace.

SQLite cannot open a WAL database where it lies without making or changing side files, and told that the file is
immutable it misses what is still in the WAL. So it is given a copy of both.
"""

import json
import shutil
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from hermes_es.domain.errors import Invalid, TooLarge, explain

Stamp = tuple[int, int] | None
Fields = dict[str, Any]
_COPY_TRIES = 50
_SETTLED_NANOSECONDS = 10**9


def stamp(path: Path) -> Stamp:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_size, found.st_mtime_ns


def is_settled(found: Stamp) -> bool:
    """File times are coarse: a file that has only just changed can change again and keep its stamp."""
    return found is None or abs(time.time_ns() - found[1]) > _SETTLED_NANOSECONDS


class Source:
    """One Hermes home, and the list of what could not be carried over from it."""

    def __init__(self, home: Path, limit: int) -> None:
        self.home = home
        self.left_out: list[tuple[str, str]] = []
        self._limit = limit
        self._scratch = TemporaryDirectory(prefix="hermes-es-")
        self._copied: dict[Path, Stamp] = {}

    def close(self) -> None:
        self._scratch.cleanup()

    def leave_out(self, what: str, why: str) -> None:
        """Both can quote a record, which need not be short or valid Unicode."""
        what, why = (text[:2000].encode(errors="backslashreplace").decode() for text in (what, why))
        self.left_out.append((what, why))

    @contextmanager
    def item(self, what: str) -> Iterator[None]:
        """One bad record is listed, and does not stop the others."""
        try:
            yield
        except ValidationError as error:
            self.leave_out(what, explain(error))
        except (ValueError, OverflowError) as error:
            self.leave_out(what, str(error))

    def document(self, name: str, parse: Callable[[bytes], Any] = lambda data: json.loads(data, strict=False)) -> Any:
        """A file's content, or None if there is none. One that is damaged stops the import: it is not "no jobs"."""
        path = self.home / name
        try:
            with path.open("rb") as file:
                data = file.read(self._limit + 1)
        except FileNotFoundError:
            return None
        if len(data) > self._limit:
            raise TooLarge(f"{path} is over {self._limit} bytes (limits.jobs_file_bytes)")
        try:
            return parse(data)
        except (ValueError, RecursionError) as error:
            raise Invalid(f"cannot read {path}: {error}") from None

    @contextmanager
    def database(self, name: str) -> Iterator["Tables"]:
        path = self.home / name
        try:
            address = f"{self._copy(path).as_uri()}?mode=ro" if path.exists() else ":memory:"
            with closing(sqlite3.connect(address, uri=True)) as connection:
                yield Tables(connection)
        except sqlite3.Error as error:
            raise Invalid(f"cannot read {path}: {error}") from None

    def _copy(self, path: Path) -> Path:
        """A copy is whole unless a checkpoint or a restart of the WAL fell into it. SQLite ignores a torn frame."""
        copy = Path(self._scratch.name, path.name)
        for _ in range(_COPY_TRIES):
            before = _generation(path)
            if self._copied.pop(path, None) != before[0]:
                shutil.copyfile(path, copy)
            _beside(copy, "-shm").unlink(missing_ok=True)
            try:
                shutil.copyfile(_beside(path, "-wal"), _beside(copy, "-wal"))
            except FileNotFoundError:
                _beside(copy, "-wal").unlink(missing_ok=True)
            if before == _generation(path) and not any(_head(_beside(path, "-journal"))):
                if is_settled(before[0]):
                    self._copied[path] = before[0]
                return copy
            time.sleep(0.02)
        raise Invalid(f"cannot read {path}: it was in the middle of a write each of {_COPY_TRIES} times")


class Tables:
    """Hermes makes tables on first use and adds columns in place, so rows are read by name."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.row_factory = sqlite3.Row
        connection.text_factory = lambda data: data.decode(errors="replace")
        self._connection = connection
        self._names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}

    def rows(self, table: str, rest: str = "", *params: object, only: Collection[str] = ()) -> Iterator[Fields]:
        """Each row's values, without those that are null."""
        if columns := ", ".join(name for name in self._columns(table) if name in only) if only else "*":
            for row in self._select(columns, table, rest, params):
                yield given(dict(row))

    def value(self, expression: str, table: str, rest: str = "", *params: object) -> Any:
        return next((row[0] for row in self._select(expression, table, rest, params)), None)

    def _columns(self, table: str) -> list[str]:
        return [row["name"] for row in self._connection.execute(f"PRAGMA table_info({table})")]

    def _select(self, columns: str, table: str, rest: str, params: Sequence[object]) -> Iterable[sqlite3.Row]:
        return self._connection.execute(f"SELECT {columns} FROM {table} {rest}", params) if table in self._names else ()


def given(value: Any) -> Fields:
    """A mapping without its nulls, which to Hermes mean the default. It ignores anything else in a mapping's place."""
    return {str(key): item for key, item in value.items() if item is not None} if isinstance(value, dict) else {}


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _generation(path: Path) -> tuple[Stamp, bytes]:
    """A WAL's header changes whenever it starts over."""
    return stamp(path), _head(_beside(path, "-wal"))


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(32)
    except FileNotFoundError:
        return b""
