"""What the runtime needs from the world. `adapters/` has the real ones, and `testing/` scripted ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from hermes_es.domain.address import Address
from hermes_es.domain.delivery import SendFailure
from hermes_es.domain.liveness import Evidence, Process
from hermes_es.domain.node import Node
from hermes_es.domain.run import Outcome
from hermes_es.domain.times import Moment

Stream = Literal["stdout", "stderr"]


class Clock(Protocol):
    """Waiting is not here: the runtime waits on its event loop, whose time a test can make virtual."""

    def now(self, shared: int | None = None) -> Moment:
        """`shared` is the database's time, where hosts share one. A real clock defers to it."""


Entropy = Callable[[int], bytes]


class Presence(Protocol):
    """Signs of life, which are kept outside the log."""

    def join(self, node: str) -> tuple[Process, str]:
        """Be visibly alive as this node from now on. Returns this process and its host's name."""

    def beat(self, node: str, ticked_at: int | None) -> None: ...

    def probe(self, node: Node) -> Evidence: ...

    def release(self, node: str) -> None:
        """Stop being alive as this node, and leave the traces, as a crash would."""

    def leave(self, node: str) -> None:
        """Remove the traces of a node that has ended, this one or another."""


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    stdin: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the service's environment, from which its secrets are removed."""
    cwd: str | None = None
    attached: bool = False
    """It reads the service's own stdin, and what it writes is passed on."""


class Child(Protocol):
    """A process group that is spawned blocked."""

    @property
    def process(self) -> Process: ...

    async def run(self) -> int:
        """Release it, feed it its input and wait for the exit code, which is negative for a signal."""

    def close(self) -> None:
        """Let go of it. If it was never released, it exits without having done anything."""


class Processes(Protocol):
    def spawn(self, work: str, launch: Launch, sink: Callable[[Stream, bytes], None]) -> Child: ...

    def cpu_seconds(self, process: Process) -> float:
        """What its group has used so far."""

    def is_local(self, process: Process) -> bool:
        """Whether it can be seen and signalled from here."""

    def is_running(self, process: Process) -> bool:
        """Whether anything is left of its group."""

    async def end(self, process: Process) -> None:
        """End its group, if that is still the same one, and wait until it is gone."""


@dataclass(frozen=True)
class Request:
    """What an agent is asked."""

    session_id: str
    """A run has one of its own, so each run is a fresh conversation."""
    message: str
    notes: Sequence[str] = ()
    overwritten: Sequence[str] = ()
    session_key: str | None = None
    agent_session: str | None = None
    """What the agent last gave as `Outcome.agent_session` in this session."""
    model: str = ""
    workdir: str | None = None
    history: Callable[[], Sequence[tuple[str, str]]] = tuple
    """The session's earlier requests and replies, oldest first. It reads the store, so call it in a thread."""

    @property
    def prompt(self) -> str:
        return "\n\n".join([*self.notes, *self.overwritten, self.message])


class Exit(NamedTuple):
    code: int
    stdout: str
    stderr: str

    def outcome(self, what: str) -> Outcome:
        """Success on exit code 0. The first line of the error never holds the process's own words."""
        if self.code == 0:
            return Outcome(output=self.stdout, stderr=self.stderr, exit_code=0)
        how = f"exited with code {self.code}" if self.code > 0 else f"was killed by signal {-self.code}"
        error = f"{what} {how}\n{(self.stderr.strip() or self.stdout.strip())[-2000:]}".strip()
        return Outcome(output=self.stdout, stderr=self.stderr, exit_code=self.code, reason="exit_code", error=error)


class Activity(Protocol):
    """An agent's handle on the run or turn that it works for."""

    async def begin(self) -> None:
        """Commit that the work starts. Call it before any effect; `run` does so by itself."""

    def touch(self) -> None:
        """Show a sign of life to the watchdog. Safe in any thread."""

    def write(self, stream: Stream, data: bytes) -> None:
        """Keep partial output, which survives a crash. It counts as a sign of life."""

    async def run(self, launch: Launch) -> Exit:
        """Run a process under the watchdog."""


class Agent(Protocol):
    async def __call__(self, request: Request, activity: Activity, /) -> Outcome:
        """Answer one request. It is cancelled if the work is stopped or goes idle."""


class Sender(Protocol):
    def split(self, text: str) -> Sequence[str]:
        """The parts in which the platform takes this text, leaving room for the duplicate mark."""

    async def send(self, target: Address, text: str, key: str) -> SendFailure | None:
        """Send one part. `key` is the same whenever this part is sent again."""
