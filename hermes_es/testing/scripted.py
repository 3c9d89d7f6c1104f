"""The ports of one life. Each refuses a life that is dead, and has a crash point on both sides of an effect."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import wraps
from inspect import isawaitable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hermes_es.adapters.agents.command import CommandAgent
from hermes_es.adapters.agents.function import FunctionAgent
from hermes_es.adapters.spool import Spool
from hermes_es.domain.address import Address
from hermes_es.domain.delivery import SendFailure
from hermes_es.domain.errors import StoreError
from hermes_es.domain.liveness import Evidence, Process
from hermes_es.domain.node import Node
from hermes_es.domain.times import micros
from hermes_es.ports import Agent, Launch, Stream
from hermes_es.store.database import Rows, Sql
from hermes_es.testing.hosts import Life, Program, read_script

SendFault = Literal["temporary", "permanent", "unanswered", "exception"]
_AGENT = ("agent",)
_SEND_SECONDS = 0.4
_PART_CHARACTERS = 2000


@contextmanager
def _effect(life: Life, what: str) -> Iterator[None]:
    life.point(f"before {what}")
    yield
    life.point(f"after {what}")


class FaultyDatabase:
    """The world's database, as one life reaches it."""

    def __init__(self, life: Life) -> None:
        self._life, self._world = life, life.host.world
        self._real = self._world.database

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    @contextmanager
    def write(self) -> Iterator[Sql]:
        """A transaction that appends nothing is no crash point, and uses up no fault: it changes nothing."""
        life, world, fault = self._life, self._world, None
        life.need_alive()
        world.count_transaction()
        if world.elapsed < max(life.cut_off_until, world.outage_until) and life is not world.operator:
            life.disturbed = True
            raise StoreError("the database cannot be reached (simulated)")
        with self._real.write() as sql:
            yield sql
            statement = f"SELECT {sql.position}, originator_id, topic FROM events WHERE {sql.position} > ? ORDER BY 1"
            if appended := sql.run(statement, (world.position,)):
                what = f"the commit of {', '.join(dict.fromkeys(topic for _, _, topic in appended))}"
                life.point(f"before {what}")
                if life.commit_faults:
                    fault, life.disturbed = life.commit_faults.popleft(), True
                if fault == "lost":
                    raise StoreError("the commit failed (simulated)")
        if appended:
            world.publish(appended)
            life.point(f"after {what}")
            if fault:
                raise StoreError("the connection was lost during the commit (simulated)")

    @asynccontextmanager
    async def tail(self) -> AsyncIterator[Callable[[int], Awaitable[Rows]]]:
        async def after(position: int) -> Rows:
            while self._world.position <= position:
                self._life.news.clear()
                await self._life.news.wait()
            await asyncio.sleep(self._world.draw_latency())
            return self._world.journal[position - self._world.position :]

        yield after

    def close(self) -> None:
        """The world closes it."""


@dataclass
class Trace:
    """What a node leaves outside the log."""

    life: Life
    held: bool = True
    ticked_at: int | None = None


class ScriptedPresence:
    """Locks on one host, which prove a death; or else leases, which can only lapse."""

    def __init__(self, life: Life) -> None:
        self._life, self._world = life, life.host.world
        self._traces = self._world.traces

    def join(self, node: str) -> tuple[Process, str]:
        with _effect(self._life, "a node shows itself"):
            self._traces[node] = Trace(self._life)
            self._world.owners[node] = self._life
            self._life.renew()
        return self._life.process, self._life.host.name

    def beat(self, node: str, ticked_at: int | None) -> None:
        self._life.need_alive()
        self._life.renew()
        if node in self._traces:
            self._traces[node].ticked_at = ticked_at

    def probe(self, node: Node) -> Evidence:
        trace, world = self._traces.get(node.id), self._world
        if trace is None:
            return Evidence(owner="unreachable" if world.leases else "dead", proof="it has left no trace")
        heard, last_seen_at = trace.life.heard
        owner: Literal["alive", "cannot_tell", "dead", "unreachable"]
        if world.leases:
            lapsed = not trace.held or world.elapsed - heard > micros(world.settings.cluster.lease_seconds)
            owner, proof = ("unreachable", "its lease lapsed") if lapsed else ("alive", "it holds its lease")
        elif world.elapsed < world.blind_until:
            owner, proof = "cannot_tell", "neither its lock nor its pid can be read"
        elif trace.held and trace.life.alive:
            owner, proof = "alive", "it holds its lock"
        else:
            owner, proof = "dead", "the lock that it held for life is free"
        return Evidence(owner=owner, proof=proof, last_seen_at=last_seen_at, ticked_at=trace.ticked_at)

    def release(self, node: str) -> None:
        self._life.need_alive()
        if node in self._traces:
            self._traces[node].held = False

    def leave(self, node: str) -> None:
        with _effect(self._life, "a node's traces are removed"):
            self._traces.pop(node, None)


class ScriptedProcesses:
    def __init__(self, life: Life) -> None:
        self._life, self._host = life, life.host

    def spawn(self, work: str, launch: Launch, sink: Callable[[Stream, bytes], None]) -> Program:
        is_agent = launch.argv == _AGENT
        text = launch.stdin.rpartition("\n\n")[2] if is_agent else launch.argv[-1]
        script = self._host.world.scripts.get(text, text)
        steps = read_script(script if isinstance(script, str) else script())
        if is_agent and not any(verb == "echo" for verb, _ in steps):
            steps.append(("echo", f"re: {text}"))
        with _effect(self._life, "a process is spawned"):
            return Program(self._life, work, launch.stdin or text, steps, sink)

    def cpu_seconds(self, process: Process) -> float:
        found = self._host.find(process)
        return found.cpu_seconds if isinstance(found, Program) else 0

    def is_local(self, process: Process) -> bool:
        return process.boot == self._host.boot

    def is_running(self, process: Process) -> bool:
        return self._host.find(process) is not None

    async def end(self, process: Process) -> None:
        if found := self._host.find(process):
            with _effect(self._life, "a process is signalled"):
                found.terminate()
            while found.alive:
                await asyncio.sleep(0.25)


class ScriptedSpool(Spool):
    def __init__(self, folder: Path, life: Life) -> None:
        super().__init__(folder)
        self._life = life

    def append(self, run: str, stream: Stream, data: bytes) -> None:
        with _effect(self._life, "output is spooled"):
            super().append(run, stream, data)

    def discard(self, run: str) -> None:
        with _effect(self._life, "spooled output is removed"):
            super().discard(run)


class Sent(NamedTuple):
    """A text that reached a chat."""

    target: str
    text: str
    key: str


class ScriptedSender:
    """A text arrives halfway through its send."""

    def __init__(self, life: Life) -> None:
        self._life, self._world = life, life.host.world

    def split(self, text: str) -> Sequence[str]:
        return [text[start : start + _PART_CHARACTERS] for start in range(0, len(text), _PART_CHARACTERS)]

    async def send(self, target: Address, text: str, key: str) -> SendFailure | None:
        await asyncio.sleep(_SEND_SECONDS / 2)
        with _effect(self._life, "a text is sent"):
            fault = self._world.send_faults.popleft() if self._world.send_faults else None
            if fault in (None, "unanswered"):
                self._world.sent.append(Sent(str(target), text, key))
        await asyncio.sleep(_SEND_SECONDS / 2)
        if fault == "exception":
            raise RuntimeError("the sender has a bug (simulated)")
        if fault is None:
            return None
        return SendFailure(
            error=f"{fault} (simulated)", permanent=fault == "permanent", uncertain=fault == "unanswered"
        )


def scripted_agent(life: Life, function: Callable[..., Any] | None) -> Agent:
    """A program that follows the message as its script, or else the user's callable, which needs no thread here."""
    if function is None:
        return CommandAgent(_AGENT)

    @wraps(function)
    async def inline(*arguments: Any) -> Any:
        with _effect(life, "the agent is called"):
            result = function(*arguments)
            return await result if isawaitable(result) else result

    return FunctionAgent(inline)
