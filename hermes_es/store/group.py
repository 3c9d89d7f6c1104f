"""Group commit among threads, with no thread of its own.

One baton goes round. A caller that gets it unserved commits all that is waiting. The baton then visits each caller that
was served, which wakes them one by one and lets them queue again, before it reaches the next that is unserved. A lone
caller never changes thread, and many callers never all wake at once to fight over the interpreter.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class _Party(Generic[T]):
    __slots__ = ("items", "served", "wake")

    def __init__(self, items: Sequence[T]) -> None:
        self.items = items
        self.served = False
        self.wake = threading.Lock()
        self.wake.acquire()


class Group(Generic[T]):
    def __init__(self, commit: Callable[[list[T]], None]) -> None:
        self._commit = commit
        self._mutex = threading.Lock()
        self._line: deque[_Party[T]] = deque()  # the first has the baton

    def join(self, items: Sequence[T]) -> None:
        """Return once some thread has passed these items to `commit`."""
        me, line = _Party(items), self._line
        try:
            with self._mutex:
                line.append(me)
                first = line[0] is me
            if not first:
                me.wake.acquire()
            if not me.served:
                batch: list[T] = []
                with self._mutex:
                    for party in line:
                        party.served = True
                        batch += party.items
                self._commit(batch)
        finally:  # a caller that is interrupted while it waits leaves the line too
            with self._mutex:
                first = line[0] is me
                line.remove(me)
                if first and line:
                    line[0].wake.release()
