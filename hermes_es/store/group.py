"""Group commit among threads, with no thread of its own.

Whoever arrives while nobody is committing leads: it commits all that is waiting, wakes those callers, and hands the
lead to the next in line. A lone caller therefore never changes thread.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class _Party(Generic[T]):
    __slots__ = ("done", "items", "wake")

    def __init__(self, items: Sequence[T]) -> None:
        self.items = items
        self.done = False
        self.wake = threading.Lock()
        self.wake.acquire()


class Group(Generic[T]):
    def __init__(self, commit: Callable[[list[T]], None]) -> None:
        self._commit = commit
        self._mutex = threading.Lock()
        self._waiting: list[_Party[T]] = []
        self._leader: _Party[T] | None = None

    def join(self, items: Sequence[T]) -> None:
        """Return once some thread has passed these items to `commit`."""
        me = _Party(items)
        parties: list[_Party[T]] = []
        try:
            with self._mutex:
                self._waiting.append(me)
                self._leader = self._leader or me
                leading = self._leader is me
            if not leading:
                me.wake.acquire()
            if not me.done:
                with self._mutex:
                    parties, self._waiting = self._waiting, []
                self._commit([item for party in parties for item in party.items])
        finally:
            if not me.done:
                self._leave(me, parties)

    def _leave(self, me: _Party[T], served: list[_Party[T]]) -> None:
        """Also reached by a caller that is interrupted while it waits, which must not take the lead with it."""
        for party in served:
            party.done = True
            if party is not me:
                party.wake.release()
        with self._mutex:
            if me in self._waiting:
                self._waiting.remove(me)
            if self._leader is me:
                self._leader = self._waiting[0] if self._waiting else None
                if self._leader:
                    self._leader.wake.release()
