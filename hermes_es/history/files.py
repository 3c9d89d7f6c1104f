"""Writing a file that is there whole or not at all, and that only its owner can read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hermes_es.domain.errors import Invalid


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


def sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
