"""Group commit among threads, with no thread of its own.

Callers stand in one line. Whoever is first and unserved commits all that is waiting. Those who were served then leave,
and may queue again, before the next commit begins. A lone caller never changes thread.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")
_AWAKE = 3
"""How many served callers are woken at a time. With one, each wake-up's delay adds up; many fight over the GIL."""


class _Party(Generic[T]):
    __slots__ = ("items", "served", "wake", "woken")

    def __init__(self, items: Sequence[T]) -> None:
        self.items = items
        self.served = self.woken = False
        self.wake = threading.Lock()
        self.wake.acquire()


class Group(Generic[T]):
    def __init__(self, commit: Callable[[list[T]], None]) -> None:
        self._commit = commit
        self._mutex = threading.Lock()
        self._line: deque[_Party[T]] = deque()

    def join(self, items: Sequence[T]) -> None:
        """Return once some thread has passed these items to `commit`."""
        me, line = _Party(items), self._line
        batch: Sequence[_Party[T]] = ()
        try:
            with self._mutex:
                line.append(me)
                first = me.woken = line[0] is me
            if not first:
                me.wake.acquire()
            if not me.served:
                with self._mutex:
                    batch = list(line)
                self._commit([item for party in batch for item in party.items])
        finally:  # a caller that is interrupted while it waits leaves the line too
            try:
                self._leave(me, batch)
            except BaseException:  # Ctrl-C again, or just now: the line would wait for this caller for ever
                self._leave(me, batch)
                raise

    def _leave(self, me: _Party[T], batch: Sequence[_Party[T]]) -> None:
        line = self._line
        with self._mutex:
            for party in batch:
                party.served = True
            if me in line:
                line.remove(me)
            for party in islice(line, _AWAKE):
                if not party.woken and (party.served or party is line[0]):
                    party.woken = True
                    party.wake.release()
