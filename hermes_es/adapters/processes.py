"""Real subprocesses. Each leads a process group of its own, and does nothing until it is released."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO

import psutil

from hermes_es.adapters import host
from hermes_es.domain.liveness import Process
from hermes_es.ports import Launch, Stream

# The shell waits for a first line of input. If the service dies before sending it, the shell sees the end and exits.
_GATE = 'read -r _{} || exit 125; exec "$@"'
_MARK = "HERMES_ES_WORK_ID"
_GRACE_SECONDS = 3
_PIPE_BYTES = 1 << 20  # the most that a pipe can hold


class LocalProcesses:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._groups: dict[int, list[int]] = {}
        self._listed_at = 0.0

    def spawn(self, work: str, launch: Launch, sink: Callable[[Stream, bytes], None]) -> "LocalChild":
        return LocalChild(launch, {**self._environ, **launch.env, _MARK: work}, sink)

    def cpu_seconds(self, process: Process) -> float:
        total = 0.0
        for member in self._members(process.pid, max_age_seconds=0.2):
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                total += sum(member.cpu_times()[:4])  # its own, and that of children it has waited for
        return total

    def is_local(self, process: Process) -> bool:
        return host.is_local(process)

    def is_running(self, process: Process) -> bool:
        if not host.is_local(process) or not host.exists(-process.pid) or host.is_replaced(process):
            return False
        # While the leader lives, its start vouches for the group. After that, the number may have been reused.
        vouched = process.start is not None and host.start_ticks(process.pid) == process.start
        for member in self._members(process.pid, max_age_seconds=0):
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                if member.status() != psutil.STATUS_ZOMBIE and (vouched or _MARK in member.environ()):
                    return True
        return False

    async def end(self, process: Process) -> None:
        if not self.is_running(process):
            return
        deadline = time.monotonic() + _GRACE_SECONDS
        _signal(process.pid, signal.SIGTERM)
        _signal(process.pid, signal.SIGCONT)
        pause = 0.005
        while host.exists(-process.pid) and self._has_live_member(process.pid):
            if time.monotonic() >= deadline:
                _signal(process.pid, signal.SIGKILL)
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.2)

    def _has_live_member(self, group: int) -> bool:
        for member in self._members(group, max_age_seconds=0.005):
            with suppress(psutil.NoSuchProcess):
                if member.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def _members(self, group: int, max_age_seconds: float) -> list[psutil.Process]:
        """One listing of all processes serves every group that asks at about the same time."""
        if time.monotonic() - self._listed_at >= max_age_seconds:
            groups: dict[int, list[int]] = {}
            for pid in psutil.pids():
                with suppress(ProcessLookupError, PermissionError):
                    groups.setdefault(os.getpgid(pid), []).append(pid)
            self._groups, self._listed_at = groups, time.monotonic()
        members = []
        for pid in self._groups.get(group, ()):
            with suppress(psutil.NoSuchProcess):
                members.append(psutil.Process(pid))
        return members


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, number)


class LocalChild:
    def __init__(self, launch: Launch, environ: Mapping[str, str], sink: Callable[[Stream, bytes], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._sink: Callable[[Stream, bytes], None] | None = sink
        self._input = memoryview(b"\n" + launch.stdin.encode())
        self._attached = launch.attached
        gate, feed = os.pipe()
        self._pipes: dict[str, IO[bytes]] = {"stdin": os.fdopen(feed, "wb", 0)}
        source = f" < /dev/fd/{gate}" if launch.attached else ""
        try:
            popen = subprocess.Popen(
                ["/bin/sh", "-c", _GATE.format(source), "hermes-es", *launch.argv],
                bufsize=0,
                stdin=None if launch.attached else gate,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[gate] if launch.attached else [],
                cwd=launch.cwd,
                env=environ,
                start_new_session=True,
            )
        except BaseException:
            self._drop("stdin")
            raise
        finally:
            os.close(gate)
        self.process = host.identify(popen.pid)
        self._pipes |= {name: file for name, file in (("stdout", popen.stdout), ("stderr", popen.stderr)) if file}
        for file in self._pipes.values():
            os.set_blocking(file.fileno(), False)
        self._exited: asyncio.Future[int] = self._loop.create_future()
        threading.Thread(target=self._wait, args=(popen,), daemon=True).start()
        for stream in ("stdout", "stderr"):
            self._loop.add_reader(self._pipes[stream], self._read, stream)

    async def run(self) -> int:
        self._loop.add_writer(self._pipes["stdin"], self._feed)
        return await asyncio.shield(self._exited)

    def close(self) -> None:
        """What is in the pipes is taken. A process left in the background may go on writing, to nobody."""
        self._drop("stdin")
        self._read("stdout")
        self._read("stderr")
        self._sink = None

    def _feed(self) -> None:
        try:
            self._input = self._input[os.write(self._pipes["stdin"].fileno(), self._input[:65536]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # it is free not to read its input
            self._input = self._input[:0]
        if not self._input:
            self._drop("stdin")

    def _read(self, stream: Stream) -> None:
        if stream not in self._pipes:
            return
        try:
            data = os.read(self._pipes[stream].fileno(), _PIPE_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._drop(stream)
        elif self._sink:
            self._sink(stream, data)
            if self._attached:
                self._pass_on(stream, data)

    def _pass_on(self, stream: Stream, data: bytes) -> None:
        own = getattr(sys, stream).buffer
        try:
            own.write(data)
            own.flush()
        except BrokenPipeError:  # the command finds its reader gone, as it would without us
            self._drop(stream)

    def _drop(self, name: str) -> None:
        if file := self._pipes.pop(name, None):
            (self._loop.remove_writer if name == "stdin" else self._loop.remove_reader)(file)
            file.close()

    def _wait(self, popen: "subprocess.Popen[bytes]") -> None:
        code = popen.wait()
        with suppress(RuntimeError):  # the loop has closed, and nobody is waiting
            self._loop.call_soon_threadsafe(self._exited.set_result, code)
