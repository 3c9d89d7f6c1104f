"""What a world runs on: its hosts and lives, the passing of virtual time, and all that the scripted ports share."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from random import Random
from typing import Any, Self, cast

from hermes_es.api import Connection, working
from hermes_es.api.queue import Receipt
from hermes_es.api.wiring import Wiring
from hermes_es.domain.errors import Invalid, StoreError
from hermes_es.domain.times import MINUTE, SECOND, micros, read_duration, read_timestamp, utc, zone
from hermes_es.home import DATABASE_FILE
from hermes_es.runtime.service import Service
from hermes_es.store.database import Database, Rows
from hermes_es.store.store import Store
from hermes_es.testing import homes, scripted
from hermes_es.testing.hosts import Host, Life, Program
from hermes_es.testing.loop import VirtualLoop
from hermes_es.testing.scripted import SendFault, Sent, Trace
from projections import ledger, outbox, recovery, schedule, sessions

Duration = str | float
"""`"1h30m"`, or seconds."""
_RESTART_SECONDS = 1
_CALM = 11 * SECOND  # every loop of the runtime has gone round twice
_LONGEST_LEAP = 15 * MINUTE
_MOST_IDLE_TRANSACTIONS = 2000


class Stage:
    def __init__(
        self,
        config: str = "",
        *,
        agent: Callable[..., Any] | None = None,
        start: str | int = "2027-01-04 00:00",
        home: str | Path | None = None,
        leases: bool = False,
        latency: float = 0,
        seed: int = 0,
    ) -> None:
        """`config` is the text of a config.toml. With `leases`, each node has a host of its own, as on PostgreSQL."""
        self.settings = homes.read_settings(config, home)
        self.agent, self.leases, self.latency = agent, leases, latency
        self.wall = self._instant(start)
        self.elapsed = self.outage_until = self._stirred_at = self._idle_transactions = 0
        self.blind_until = 0
        self.jumped = False
        self.scripts: dict[str, str | Callable[[], str]] = {}
        """The script to follow for a command or a message that is not one itself."""
        self.programs: list[Program] = []
        """Every process that was released, in order."""
        self.sent: list[Sent] = []
        self.acknowledged: list[tuple[Receipt, str]] = []
        self.points: list[str] = []
        """The crash points that have been passed."""
        self.problems: list[str] = []
        self.nodes: dict[str, Life] = {}
        """The latest life of each node that was started."""
        self.owners: dict[str, Life] = {}
        self.traces: dict[str, Trace] = {}
        self.journal: list[Any] = []
        self.send_faults: deque[SendFault] = deque()
        self._traps: dict[int, Callable[[Life], object]] = {}
        self._first_ids: dict[tuple[str, ...], str] = {}
        self._hosts: dict[str, Host] = {}
        self._lives: list[Life] = []
        self._loop = VirtualLoop(lambda: self.elapsed)
        with ExitStack() as opened:
            self.home = Path(home).absolute() if home else homes.scratch_home(opened)
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = opened.enter_context(closing(homes.Scratch(self.home / DATABASE_FILE)))
            self.position = homes.prepare(self.database, self.settings)
            self._random = Random(f"{seed} {self.position}")
            self.operator = Life(self._host("a"), "operator")
            self.es = Connection(self._wire(self.operator), "test")
            """The Python API on the world's store and clock. No fault touches it."""
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Nodes that are still up are left as after a crash."""
        for life in self._lives:
            life.die()
        self._bury()
        self._opened.close()

    @property
    def now(self) -> datetime:
        return utc(self.wall)

    def advance(self, duration: Duration, until: Callable[[], object] | None = None) -> None:
        """Let time pass. With `until`, stop as soon as that is true."""
        end = self.elapsed + length_of(duration)
        while True:
            others = [self._loop, *(host.loop for host in self._hosts.values() if not host.asleep)]
            loops = [*others, *(life.loop for life in self._lives if life.is_running)]
            waits = [loop.due_in() for loop in loops]
            if 0 in waits:
                loops[waits.index(0)].run_due()
                self._bury()
            elif self.elapsed >= end or (until and until()):
                return
            else:
                left = end - self.elapsed
                leap = self._leap(min([left, *filter(None, waits[: len(others)])]))
                self._pass(max(leap, min([left, *filter(None, waits)])))

    def strike(self, life: Life) -> None:
        """Kill a life. If it is a node's, a supervisor starts that again a second later."""
        if life.alive:
            life.die()
            self._supervise(life)

    def wedge(self, life: Life, duration: Duration | None = None) -> None:
        life.loop.paused = life.disturbed = True
        if duration is not None:
            self._loop.call_later(length_of(duration) / SECOND, life.thaw)

    def pass_point(self, life: Life, what: str) -> None:
        if life is not self.operator:
            self.points.append(what)
            if action := self._traps.pop(len(self.points), None):
                action(life)

    def publish(self, appended: Rows) -> None:
        self.journal += appended
        self.position = appended[-1][0]
        self.stir()
        for life in self._lives:
            life.news.set()

    def stir(self) -> None:
        self._stirred_at, self._idle_transactions = self.elapsed, 0

    def count_transaction(self) -> None:
        self._idle_transactions += 1
        if self._idle_transactions > _MOST_IDLE_TRANSACTIONS and asyncio._get_running_loop():
            raise RuntimeError("it spins: transaction after transaction writes nothing, and no time passes")

    def draw_latency(self) -> float:
        """Most commits are quick, and a few take up to `latency` seconds."""
        return self.latency and max(self._random.uniform(-2, 1), 0) * self.latency

    def _launch(self, node: str) -> Life:
        async def serve(wiring: Wiring) -> None:
            async with working.node(wiring, "serve") as context:
                life.service = Service(context)
                await life.service.run()

        if node not in self.nodes or not self.nodes[node].alive:
            life = self.nodes[node] = Life(self._host(node), node)
            self._spawn(life, serve)
        return self.nodes[node]

    def _spawn(self, life: Life, main: Callable[[Wiring], Coroutine[Any, Any, object]]) -> None:
        async def live() -> None:
            try:
                await main(self._wire(life))
            except Exception as error:  # noqa: BLE001  `check` reports it
                life.error = error if life.alive else None
            if life.alive and (isinstance(life.error, StoreError) or (life.service and life.service.restart)):
                self._supervise(life)
            life.die()

        self._lives.append(life)
        life.loop.create_task(live())
        self.stir()

    def _supervise(self, life: Life) -> None:
        if self.nodes.get(life.name) is life:
            self._loop.call_later(_RESTART_SECONDS, self._launch, life.name)

    def _wire(self, life: Life) -> Wiring:
        database = cast(Database, scripted.FaultyDatabase(life))
        store = Store(database, self.settings, life.host, self._random.randbytes)
        wiring = Wiring(self.home, store, scripted.ScriptedPresence(life))
        wiring.spool = scripted.ScriptedSpool(self.home / "spool", life)
        wiring.processes = scripted.ScriptedProcesses(life)
        wiring.agent = scripted.scripted_agent(life, self.agent)
        wiring.senders = dict.fromkeys(homes.PLATFORMS, scripted.ScriptedSender(life))
        return wiring

    def _bury(self) -> None:
        for life in [life for life in self._lives if not life.alive]:
            self._lives.remove(life)
            life.loop.bury()
            self.problems += life.loop.errors
            if life.name == "tick" and life.error and not isinstance(life.error, StoreError):
                self.problems.append(f"the service never fails: a tick ended with {life.error!r}")

    def _failed(self) -> list[Life]:
        return [life for life in self.nodes.values() if life.error and not isinstance(life.error, StoreError)]

    def _pass(self, length: int) -> None:
        self.elapsed += length
        self.wall += length
        self._idle_transactions = 0
        for host in self._hosts.values():
            host.mono += 0 if host.asleep else length
        for life in (self.operator, *self._lives):
            if life.is_running and self.elapsed > life.cut_off_until:
                life.renew()

    def _leap(self, most: int) -> int:
        """How far idle nodes' timers can be put off, as on a busy host, without changing what they will find."""
        if most <= 2 * _CALM or self.elapsed - self._stirred_at < _CALM:
            return 0
        if all(life.is_running and life.service and life.service.is_ready for life in self._lives):
            with self.es.wiring.store.read() as db:
                probe = self.es.wiring.presence.probe
                if not (
                    ledger.busy(db)
                    or any(session.status == "busy" or session.process for session in sessions.working(db))
                    or any(
                        self.owners[node.id] not in self._lives or probe(node).gone for node in recovery.live_nodes(db)
                    )
                ):
                    due = [None if schedule.all_paused(db) else schedule.next_due(db)]
                    due += [head.due_at for head in outbox.heads(db)]
                    leap = min([most, _LONGEST_LEAP, *(time - self.wall for time in due if time is not None)]) - _CALM
                    if leap > 0:
                        return leap
        self.stir()
        return 0

    def _host(self, node: str) -> Host:
        name = node if self.leases else "a"
        return self._hosts.get(name) or self._hosts.setdefault(name, Host(self, name))

    def _instant(self, time: str | int) -> int:
        return read_timestamp(time, zone(self.settings.tz)) if isinstance(time, str) else time


def length_of(duration: Duration) -> int:
    length = read_duration(duration) if isinstance(duration, str) else micros(duration)
    if length is None or length < 0:
        raise Invalid(f"{duration!r} is not a length of time such as '90s' or '6h'; `set_clock` turns the clock back")
    return length
