"""The write lock of a SQLite store.

SQLite up to 3.51.2 can lose committed pages when a checkpoint races another connection's commit. Every commit and
checkpoint therefore happens under this lock, which also knows who holds it.
"""

import fcntl
import os
import sys
import time
from pathlib import Path

from hermes_es.domain.errors import StoreError

_POLL_SECONDS = 0.001


class WriteLock:
    def __init__(self, path: Path, patience_seconds: float) -> None:
        self._path = path
        self._patience_seconds = patience_seconds
        self._lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        # Whoever waits holds the turnstile, so a busy writer cannot take the lock straight back for ever.
        self._turnstile = os.open(path.with_suffix(".turn"), os.O_RDWR | os.O_CREAT, 0o600)
        self._holder = f"process {os.getpid()} ({Path(sys.argv[0]).name})".encode(errors="replace")[:100].ljust(100)

    def __enter__(self) -> None:
        deadline = time.monotonic() + self._patience_seconds
        # A stopped process may sit in the turnstile; it only keeps order, so going round it is safe.
        _take(self._turnstile, min(deadline, time.monotonic() + 0.05))
        try:
            taken = _take(self._lock, deadline)
        finally:
            fcntl.flock(self._turnstile, fcntl.LOCK_UN)
        holder = os.pread(self._lock, 100, 0)
        if not taken:
            raise StoreError(
                f"{holder.decode(errors='replace').strip() or 'another process'} has held the write lock {self._path} "
                f"for over {self._patience_seconds:g} s (limits.lock_seconds); nothing was written"
            )
        if holder != self._holder:
            try:
                os.pwrite(self._lock, self._holder, 0)
            except OSError:
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._lock)
        os.close(self._turnstile)


def _take(descriptor: int, deadline: float) -> bool:
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        else:
            return True
