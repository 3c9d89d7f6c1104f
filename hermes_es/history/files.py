"""Writing a file that is there whole or not at all, and that only its owner can read."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from hermes_es.domain.errors import Invalid

_STAGING = "staging-"


def destination(given: str | os.PathLike[str], home: Path) -> Path:
    path = Path(given).expanduser().absolute()
    if not path.parent.is_dir():
        raise Invalid(f"there is no folder {path.parent}")
    if path.resolve().parent == home.resolve() and path.resolve().name.startswith(("events.db", "events.lock")):
        raise Invalid(f"{path} is the store itself")
    return path


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which is on disk once the block ends, and removed if it fails."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            path.unlink()
            raise
    sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is there already, and is not a plain file")
    path = path.resolve()
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    with writing(partial) as file:
        yield file
    partial.replace(path)
    sync(path.parent)


@contextmanager
def staging(home: Path) -> Iterator[str]:
    """A folder in which to make a copy of the store. It is in the home, as SQLite needs a local disk."""
    with _opened(home) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        with TemporaryDirectory(prefix=_STAGING, dir=home) as folder:
            yield folder


def clear_staging(home: Path) -> None:
    """Wait for the copies that are being made, and delete those whose process was killed."""
    with _opened(home) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for folder in home.glob(f"{_STAGING}*"):
            shutil.rmtree(folder)


def sync(folder: Path) -> None:
    with _opened(folder) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
