"""Hosts and what runs on them: the lives of nodes, and programs that follow a script."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import TYPE_CHECKING, Literal

from hermes_es.domain.liveness import Process
from hermes_es.domain.times import SECOND, Moment, read_duration
from hermes_es.ports import Stream
from hermes_es.runtime.service import Service
from hermes_es.testing.loop import Call, Crash, VirtualLoop

if TYPE_CHECKING:
    from hermes_es.testing.stage import Stage

Step = tuple[str, str]
CommitFault = Literal["lost", "unanswered"]
_FIRST_PID = 100
_SIGTERM = -15


class Host:
    """It is also the `Clock` of everything on it."""

    def __init__(self, world: "Stage", name: str) -> None:
        self.world, self.name = world, name
        self.mono = 0
        self.asleep = False
        self.boot = f"{name}.1"
        self.table: dict[int, Occupant] = {}
        """What has each pid now."""
        self.loop = VirtualLoop(lambda: self.mono)
        self._booted_at = 0
        self._pids: Iterator[int] = count(_FIRST_PID)
        self._starts, self._boots = count(1), count(2)

    def now(self, shared: int | None = None) -> Moment:
        return Moment(self.world.wall, self.boot, self.mono - self._booted_at)

    def admit(self, occupant: "Occupant") -> Process:
        pid = next(pid for pid in self._pids if pid not in self.table)
        self.table[pid] = occupant
        return Process(pid=pid, boot=self.boot, start=next(self._starts))

    def find(self, process: Process) -> "Occupant | None":
        """As on a real host, a process that is named without its start is whatever has its pid."""
        found = self.table.get(process.pid) if process.boot == self.boot else None
        return found if found and process.start in (None, found.process.start) else None

    def reuse_pids(self) -> None:
        """Half the pids that have been freed go to strangers, and the rest to the next processes."""
        freed = [pid for pid in range(_FIRST_PID, next(self._pids)) if pid not in self.table]
        self._pids = iter(freed[::2])
        for _ in freed[::2]:
            Occupant(self)
        self._pids = count(_FIRST_PID)

    def reboot(self, sparing: "Occupant") -> None:
        for occupant in [occupant for occupant in self.table.values() if occupant is not sparing]:
            occupant.die()
        self.boot, self._booted_at, self._pids = f"{self.name}.{next(self._boots)}", self.mono, count(_FIRST_PID)


class Occupant:
    """A process. This plain kind is a stranger, with which hermes-es has no business."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.alive = True
        self.process = host.admit(self)

    def terminate(self) -> None:
        self.host.world.problems.append(f"only its own processes are signalled: pid {self.process.pid} was not one")
        self.die()

    def die(self) -> None:
        if self.alive:
            self.alive = False
            del self.host.table[self.process.pid]
            self.host.world.stir()


class Life(Occupant):
    """One process of hermes-es, from its start to its exit."""

    def __init__(self, host: Host, name: str) -> None:
        super().__init__(host)
        self.name = name
        self.loop = VirtualLoop(lambda: host.mono, host.world.draw_latency)
        self.service: Service | None = None
        self.error: BaseException | None = None
        """What it exited with."""
        self.cut_off_until = 0
        self.commit_faults: deque[CommitFault] = deque()
        self.disturbed = False
        """Whether something has kept it from showing signs of life."""
        self.renew()
        self.children: list[Program] = []
        self.news = asyncio.Event()

    @property
    def is_running(self) -> bool:
        return self.alive and not self.loop.paused and not self.host.asleep

    def renew(self) -> None:
        """Note when it last renewed its lease, on the true clock and on the wall clock."""
        self.heard = (self.host.world.elapsed, self.host.world.wall)

    def thaw(self) -> None:
        self.loop.paused = not self.alive

    def point(self, what: str) -> None:
        """A place where it can crash."""
        self.need_alive()
        self.host.world.pass_point(self, what)
        self.need_alive()

    def need_alive(self) -> None:
        if not self.alive:
            raise Crash

    def die(self) -> None:
        """Its children are in groups of their own and go on, but one that was never released exits."""
        self.loop.paused = True
        super().die()
        for child in self.children[:]:
            child.let_go()


class Program(Occupant):
    """A job's command or the agent. It is also the `Child` port."""

    def __init__(self, parent: Life, work: str, text: str, steps: list[Step], sink: Callable[[Stream, bytes], None]):
        super().__init__(parent.host)
        self.work, self.text = work, text
        self.released_at: int | None = None
        """The log's position when it began to act."""
        self.alongside: list[Program] = []
        """What else was at work on its host at that moment."""
        self.exited = False
        self._parent = parent
        self._sink: Callable[[Stream, bytes], None] | None = sink
        self._steps: Iterator[Step] = iter(steps)
        self._code: asyncio.Future[int] = parent.loop.create_future()
        self._timer: Call | None = None
        self._used, self._dying_seconds, self._background_seconds = 0, 0.0, 0.0
        self._busy_since: int | None = None
        parent.children.append(self)

    @property
    def cpu_seconds(self) -> float:
        return (self._used + (0 if self._busy_since is None else self.host.mono - self._busy_since)) / SECOND

    async def run(self) -> int:
        self._parent.point("before a process is released")
        if self.alive:
            self.released_at = self.host.world.position
            others = [other for other in self.host.table.values() if isinstance(other, Program) and other is not self]
            self.alongside = [other for other in others if other.released_at is not None and not other.exited]
            self.host.world.programs.append(self)
            self._timer = self.host.loop.call_soon(self._go_on)
        self._parent.point("after a process is released")
        return await asyncio.shield(self._code)

    def close(self) -> None:
        self._parent.need_alive()
        self.let_go()

    def let_go(self) -> None:
        self._sink = None
        self._parent.children.remove(self)
        if self.released_at is None:
            self.die()

    def terminate(self) -> None:
        if self._dying_seconds:
            self.host.loop.call_later(self._dying_seconds, self.die)
        else:
            self.die()

    def die(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._exit(_SIGTERM)
        super().die()

    def _go_on(self) -> None:
        if self._busy_since is not None:
            self._used, self._busy_since = self._used + self.host.mono - self._busy_since, None
        code = 0
        for verb, rest in self._steps:
            if verb in ("work", "sleep"):
                self._busy_since = self.host.mono if verb == "work" else None
                self._timer = self.host.loop.call_later(_seconds(rest), self._go_on)
            if verb in ("work", "sleep", "hang"):
                return
            if verb == "exit":
                code = int(rest)
                break
            self._act(verb, rest)
        self._exit(code)
        if self._background_seconds:
            self._timer = self.host.loop.call_later(self._background_seconds, self.die)
        else:
            self.die()

    def _act(self, verb: str, rest: str) -> None:
        if verb == "trap":
            self._dying_seconds = _seconds(rest)
        elif verb == "background":
            self._background_seconds = _seconds(rest)
        elif verb == "crash":
            self.host.world.strike(self._parent)
        elif sink := self._sink:
            self._parent.loop.call_soon(sink, "stdout", f"{rest}\n".encode())

    def _exit(self, code: int) -> None:
        if not self.exited:
            self.exited = True
            self._code.set_result(code)


def read_script(text: str) -> list[Step]:
    """The steps of `work 10m; echo done`. Text that is not a script has none."""
    steps = [(verb, rest) for part in text.split(";") for verb, _, rest in [part.strip().partition(" ")]]
    return steps if all(_is_step(*step) for step in steps) else []


def _is_step(verb: str, rest: str) -> bool:
    if verb in ("work", "sleep", "trap", "background"):
        return read_duration(rest) is not None
    return verb == "echo" or (verb == "exit" and rest.isdecimal()) or (verb in ("hang", "crash") and not rest)


def _seconds(text: str) -> float:
    return (read_duration(text) or 0) / SECOND
