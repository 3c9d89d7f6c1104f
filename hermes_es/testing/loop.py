"""An event loop that never waits. Its time is a number that the world moves, and it runs only when told to."""

import asyncio
import heapq
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from itertools import count
from typing import Any

from hermes_es.domain.times import SECOND, micros

_BURIAL_ROUNDS = 10


class Crash(BaseException):
    """What a port raises for a process that is dead, so that none of its code reaches the world again."""


class Call:
    __slots__ = ("args", "callback", "context", "live")

    def __init__(self, callback: Callable[..., object], args: tuple[Any, ...], context: Context | None) -> None:
        self.callback, self.args, self.live = callback, args, True
        self.context = copy_context() if context is None else context

    def cancel(self) -> None:
        self.live = False


class _Task(asyncio.Task[Any]):
    """asyncio keeps tasks in sets and cancels them in that order, which must not depend on their addresses."""

    serial: int

    def __init__(self, serial: int, coroutine: Any, **options: Any) -> None:
        self.serial = serial
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self.serial


class VirtualLoop:
    """As much of `asyncio.AbstractEventLoop` as tasks, futures and timeouts use. It has no sockets and no threads."""

    def __init__(self, mono: Callable[[], int], latency: Callable[[], float] = float) -> None:
        self.paused = False
        self.errors: list[str] = []
        self._mono, self._latency = mono, latency
        self._ready: deque[Call] = deque()
        self._timers: list[tuple[int, int, Call]] = []
        self._serials = count()
        self._tasks: dict[_Task, None] = {}
        self._as_loop: Any = self

    def due_in(self) -> int | None:
        """Microseconds until it has something to do."""
        if self._ready:
            return 0
        timers = self._timers
        while timers and not timers[0][2].live:
            heapq.heappop(timers)
        return max(timers[0][0] - self._mono(), 0) if timers else None

    def run_due(self) -> None:
        """Run all that can be done at this instant, unless something pauses the loop on the way."""
        ready, timers, now = self._ready, self._timers, self._mono()
        while timers and timers[0][0] <= now:
            ready.append(heapq.heappop(timers)[2])
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self._as_loop)
        try:
            while ready and not self.paused:
                call = ready.popleft()
                if call.live:
                    try:  # noqa: SIM105  `suppress` would double the cost of a call
                        call.context.run(call.callback, *call.args)
                    except Crash:
                        pass  # whatever raised it has paused the loop
        finally:
            asyncio._set_running_loop(outer)

    def bury(self) -> None:
        """Unwind the tasks of a dead process now, while its ports refuse them, and not at some later collection."""
        self.paused, kept = False, len(self.errors)
        for _ in range(_BURIAL_ROUNDS):
            self._timers.clear()
            for task in list(self._tasks):
                task.cancel()
            self.run_due()
        self.paused, self.errors = True, self.errors[:kept]

    def time(self) -> float:
        return self._mono() / SECOND

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> Call:
        self._ready.append(call := Call(callback, args, context))
        return call

    call_soon_threadsafe = call_soon

    def call_later(
        self, delay: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> Call:
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None) -> Call:
        heapq.heappush(self._timers, (micros(when), next(self._serials), call := Call(callback, args, context)))
        return call

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self._as_loop)

    def create_task(self, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task = _Task(next(self._serials), coroutine, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def run_in_executor(self, executor: object, function: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        """On this thread. As with a real one, others get a turn before it starts and before its answer comes."""
        future = self.create_future()

        def answer(settle: Callable[[Any], None], value: Any) -> None:
            if not future.done():
                settle(value)

        def call() -> None:
            try:
                self._after_latency(answer, future.set_result, function(*args))
            except (Crash, KeyboardInterrupt):
                raise
            except BaseException as error:  # noqa: BLE001  whoever awaits it gets it
                self._after_latency(answer, future.set_exception, error)

        self._after_latency(call)
        return future

    def add_signal_handler(self, number: int, callback: object) -> None:
        """No real signal is meant for a simulated process."""

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """asyncio reports forgotten tasks whenever they are collected. Those of a dead process mean nothing."""
        if not self.paused:
            self.errors.append(f"{context['message']}: {context.get('exception')!r}")

    def get_debug(self) -> bool:
        return False

    def is_closed(self) -> bool:
        return False

    def _after_latency(self, callback: Callable[..., object], *args: Any) -> None:
        if delay := self._latency():
            self.call_later(delay, callback, *args)
        else:
            self.call_soon(callback, *args)
