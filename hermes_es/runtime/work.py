"""The watchdog over one run or turn.

It stamps progress only while there is real activity, and fails the work once there has been none for too long. Both
read the same signal, on a clock that stands still while the host sleeps.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from typing import Any

from hermes_es.domain.capture import Capture, outcome_within
from hermes_es.domain.errors import HermesError, Refused, StoreError
from hermes_es.domain.liveness import Process
from hermes_es.domain.run import Outcome
from hermes_es.domain.times import SECOND, micros, show_duration
from hermes_es.ports import Exit, Launch, Stream
from hermes_es.runtime.context import Context, logger
from hermes_es.store.transaction import Command, Transaction

ABANDONED = "abandoned"
"""The reason of work that was ended from outside, and so has its end in the log already."""
INTERRUPTED = "interrupted"
_BUSY_SHARE = 0.01
_CANCEL_SECONDS = 5


class Work:
    """The `Activity` that agents are given."""

    def __init__(
        self,
        context: Context,
        id: str,
        started: Callable[[Transaction, Process | None], object],
        stamp: Command[object],
        *,
        spooled: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.id = id
        self.idle_seconds = 0.0
        """The limit on silence from now on. 0 is unlimited."""
        self.process: Process | None = None
        self.spooled_bytes = 0
        self._context = context
        self._started, self._stamp, self._spooled, self._env = started, stamp, spooled, env or {}
        self._begun = False
        self._output: dict[Stream, Capture] = {}
        self._began_at = self._active_at = self._stamped_at = self._looked_at = self._mono()
        self._cpu_seconds = 0.0
        self._verdict: asyncio.Future[tuple[str, str]] = asyncio.get_running_loop().create_future()
        self._overruled: asyncio.Task[Outcome] | None = None

    async def begin(self) -> None:
        if not self._begun:
            await self._record(None)

    def touch(self) -> None:
        self._active_at = self._mono()

    def write(self, stream: Stream, data: bytes) -> None:
        self.touch()
        limit = self._context.settings.limits.output_bytes
        self._output.setdefault(stream, Capture(limit)).add(data)
        if self._spooled and self.spooled_bytes < limit:
            try:
                self._context.spool.append(self.id, stream, data[: limit - self.spooled_bytes])
            except OSError as error:
                logger.error("the output of run %s would not survive a crash: %s", self.id, error)
                self._spooled = False
            self.spooled_bytes += len(data)

    async def run(self, launch: Launch) -> Exit:
        processes = self._context.processes
        self._output, self._cpu_seconds = {}, 0.0
        child = processes.spawn(self.id, replace(launch, env={**self._env, **launch.env}), self.write)
        try:
            await self._record(child.process)
            self.process = child.process
            try:
                code = await child.run()
            except asyncio.CancelledError:
                await processes.end(child.process)
                raise
        finally:
            child.close()
        self.touch()
        return Exit(code, self._text("stdout"), self._text("stderr"))

    def stop(self, reason: str, error: str = "") -> None:
        if not self._verdict.done():
            self._verdict.set_result((reason, error))

    async def supervise(self, body: Coroutine[Any, Any, Outcome], max_runtime: float | None = None) -> Outcome:
        task = asyncio.create_task(self._guard(body))
        task.add_done_callback(lambda _: body.close())  # it may be cancelled before it has begun
        waited: list[asyncio.Future[Any]] = [task, self._verdict]
        try:
            while not (task.done() or self._verdict.done()):
                await asyncio.wait(waited, timeout=self._pause(max_runtime), return_when=asyncio.FIRST_COMPLETED)
                if not task.done():
                    await self._look(max_runtime)
        finally:
            finished = task.done()
            task.cancel()
        if finished:  # an agent's own await may be cancelled, which must not pass for a stop
            return Outcome(reason="error", error="the agent was cancelled") if task.cancelled() else task.result()
        await asyncio.wait([task], timeout=_CANCEL_SECONDS)
        self._overruled, self._spooled = task, False  # the spool is about to go, and nothing must make it anew
        reason, error = self._verdict.result()
        return Outcome(output=self._text("stdout"), stderr=self._text("stderr"), reason=reason, error=error)

    @property
    def left_running(self) -> bool:
        """Whether anything is left of its process group."""
        return self.process is not None and self._context.processes.is_running(self.process)

    @property
    def was_stopped(self) -> bool:
        return self._overruled is not None

    async def late_result(self) -> Outcome | None:
        """Wait until work that was told to stop really has. Returns its result, if it came to one after all."""
        if self._overruled is None:
            return None
        await asyncio.wait([self._overruled])
        return None if self._overruled.cancelled() else self._overruled.result()

    async def _guard(self, body: Coroutine[Any, Any, Outcome]) -> Outcome:
        limit = self._context.settings.limits.output_bytes
        try:
            return outcome_within(limit, **(await body).__dict__)
        except (HermesError, OSError) as error:
            problem = str(error)
        except Exception as error:  # noqa: BLE001  an agent's bug fails its own work, and is logged in full
            logger.exception("%s raised", self.id)
            problem = f"{type(error).__name__}: {error}"
        return outcome_within(limit, self._text("stdout"), problem, reason="error")

    async def _record(self, process: Process | None) -> None:
        try:
            await self._context.persist(lambda tx: self._started(tx, process))
        except Refused:
            self.stop(ABANDONED)
            await asyncio.Future()  # the watchdog cancels this
        self._begun = True
        self._active_at = self._stamped_at = self._mono()

    def _pause(self, max_runtime: float | None) -> float:
        limits = [self._context.settings.liveness.look_seconds]
        if self.idle_seconds:
            limits.append(self.idle_seconds / 2)
        if max_runtime:
            limits.append(max_runtime - (self._mono() - self._began_at) / SECOND)
        return max(min(limits), 0.01)

    async def _look(self, max_runtime: float | None) -> None:
        now = self._mono()
        if self.process:
            used = self._context.processes.cpu_seconds(self.process)
            if used - self._cpu_seconds > _BUSY_SHARE * (now - self._looked_at) / SECOND:
                self._active_at = now
            self._cpu_seconds = used
        self._looked_at = now
        if self.idle_seconds and now - self._active_at > micros(self.idle_seconds):
            self.stop("idle_timeout", f"it was idle for over {show_duration(micros(self.idle_seconds))}")
        elif max_runtime and now - self._began_at >= micros(max_runtime):
            self.stop("max_runtime", f"it ran for over its max_runtime of {show_duration(micros(max_runtime))}")
        elif self._active_at > self._stamped_at <= now - micros(self._context.settings.liveness.stamp_seconds):
            try:
                await self._context.feed.submit(self._stamp)
                self._stamped_at = now
            except Refused:
                self.stop(ABANDONED)
            except StoreError as error:  # not being able to say so is not the same as having lost the claim
                logger.error("cannot stamp the progress of %s: %s", self.id, error)

    def _text(self, stream: Stream) -> str:
        return self._output[stream].text() if stream in self._output else ""

    def _mono(self) -> int:
        return self._context.clock.now().mono
