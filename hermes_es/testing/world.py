"""The world: the production runtime and a real store, among scripted hosts, processes and chats, in virtual time."""

import asyncio
import shutil
import tempfile
import tomllib
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, closing
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any, Self, cast

from hermes_es.adapters.host import SystemClock
from hermes_es.api import Connection, working
from hermes_es.api.awaited import AwaitedDoor
from hermes_es.api.calls import Awaited
from hermes_es.api.connection import Api
from hermes_es.api.queue import Receipt
from hermes_es.api.wiring import Wiring
from hermes_es.domain.errors import Invalid, Refused, StoreError, validated
from hermes_es.domain.times import MINUTE, SECOND, micros, read_duration, read_timestamp, utc, zone
from hermes_es.home import DATABASE_FILE
from hermes_es.runtime.service import Service
from hermes_es.settings import Settings
from hermes_es.store import log
from hermes_es.store.database import Database, Rows
from hermes_es.store.store import Store
from hermes_es.testing import checks, scripted
from hermes_es.testing.hosts import Host, Life, Program
from hermes_es.testing.loop import Crash, VirtualLoop
from hermes_es.testing.scripted import SendFault, Sent, Trace
from projections import ledger, outbox, recovery, schedule, sessions

Duration = str | float
"""`"1h30m"`, or seconds."""
PLATFORMS = ("telegram", "discord", "slack")
_RESTART_SECONDS = 1
_CALM = 11 * SECOND  # every loop of the runtime has gone round twice
_LONGEST_LEAP = 15 * MINUTE
_MOST_IDLE_TRANSACTIONS = 2000


class _Settings(Settings):
    def reaches(self, platform: str) -> bool:
        return platform in PLATFORMS


class World:
    """Nothing happens in it except during a call, and the same calls always give the same log."""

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
        self.settings = _settings(config, home)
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
            self.home = Path(home).absolute() if home else _scratch_home(opened)
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = opened.enter_context(closing(scripted.Scratch(self.home / DATABASE_FILE)))
            self.position = _prepare(self.database, self.settings)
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
        end = self.elapsed + _length(duration)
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

    def advance_to(self, time: str | int) -> None:
        self.advance((self._instant(time) - self.wall) / SECOND)

    def start(self, node: str = "a") -> Life:
        """Start `serve` under this name, unless it is up, and let it recover."""
        life = self._launch(node)
        self.advance(0)
        return life

    def tick(self, node: str = "a") -> None:
        """Start `cron tick` as a further process on a node's host."""
        self._spawn(Life(self._host(node), "tick"), working.tick)
        self.advance(0)

    def stop(self, node: str = "a", *, restart: bool = False, wait: bool = True) -> None:
        """SIGTERM, or with `restart` SIGUSR1. Unless told not to, it waits for the drain."""
        life = self._life(node)
        if life.service:
            life.loop.call_soon(partial(life.service.stop, restart=restart))
        self.advance(self.settings.recovery.drain_seconds + 60 if wait else 0, until=lambda: not life.is_running)

    def send(self, text: str, *, node: str | None = None, platform: str = "telegram", **source: Any) -> Receipt:
        """A person's message. As a chat platform does, it comes again if the node does not acknowledge it."""
        source = {"platform": platform, "chat_id": "1", "message_id": f"#{len(self.acknowledged)}", **source}
        receipt: Receipt | None = self.call(lambda api: api.queue.send(text, **source), node)
        receipt = receipt or self.es.queue.send(text, **source)
        self.acknowledged.append((receipt, text))
        identity = tuple(str(source[part]) for part in ("platform", "chat_id", "message_id"))
        if source["message_id"] is not None and self._first_ids.setdefault(identity, receipt.id) != receipt.id:
            self.problems.append(f"a repeated message is ignored: {text[:60]!r} was taken in twice")
        self.advance(0)
        return receipt

    def call(self, request: Callable[[Api[Awaited]], Any], node: str | None = None) -> Any:
        """Make a call inside a node, as its HTTP API does. None if no answer comes."""
        lives = [self._life(node)] if node else self.nodes.values()
        life = next((life for life in lives if life.is_running and life.service), None)
        if life is None or life.service is None:
            return None
        feed = life.service.context.feed
        api: Api[Awaited] = Api(Wiring(self.home, feed.store, life.service.context.presence), AwaitedDoor(feed, "http"))
        task = life.loop.create_task(_answered(request, api))
        self.advance(60, until=lambda: task.done() or not life.is_running)
        return task.result() if task.done() and not task.cancelled() else None

    def crash(self, node: str = "a") -> None:
        """kill -9. It stays down until `start`."""
        self._life(node).die()
        self._bury()

    def reboot(self, node: str = "a") -> None:
        """Restart a node's host, with all that runs on it. Its nodes stay down until `start`."""
        self._host(node).reboot(sparing=self.operator)
        self._bury()

    def freeze(self, node: str = "a", duration: Duration | None = None) -> None:
        """The process lives, and does nothing: a deadlock, or SIGSTOP. Its children go on."""
        self.wedge(self._life(node), duration)

    def thaw(self, node: str = "a") -> None:
        _thaw(self._life(node))
        self.advance(0)

    def sleep(self, duration: Duration, node: str = "a") -> None:
        """A node's host sleeps this long, and its monotonic clock stands still. Other hosts go on."""
        host = self._host(node)
        host.asleep = True
        for life in self._lives if self.leases else ():
            life.disturbed |= life.host is host
        self.advance(duration)
        host.asleep = False
        self.stir()

    def set_clock(self, time: str | int) -> None:
        """Step the wall clock, either way."""
        self.wall, self.jumped = self._instant(time), True
        self.stir()

    def reuse_pids(self, node: str = "a") -> None:
        self._host(node).reuse_pids()

    def fail_commits(self, count: int = 1, node: str = "a", *, recorded: bool = False) -> None:
        """The node's next commits raise an error. If `recorded`, they have gone through all the same."""
        self._life(node).commit_faults.extend(["unanswered" if recorded else "lost"] * count)

    def cut_off(self, duration: Duration, node: str | None = None) -> None:
        """From now on and for this long, one node cannot reach the database, or else none can."""
        if node:
            self._life(node).cut_off_until = self.elapsed + _length(duration)
        else:
            self.outage_until = self.elapsed + _length(duration)
        self._loop.call_later(_length(duration) / SECOND, self.stir)

    def blindfold(self, duration: Duration) -> None:
        """For this long, no look at a lock or a pid tells anything."""
        self.blind_until = self.elapsed + _length(duration)

    def fail_sends(self, count: int = 1, how: SendFault = "temporary") -> None:
        self.send_faults.extend([how] * count)

    def at_point(self, number: int, action: Callable[[Life], object] | None = None) -> None:
        """Crash whichever node passes the `number`th crash point from now, or do something else to it."""
        self._traps[len(self.points) + number] = action or self.strike

    def heal(self) -> None:
        """End every fault, and have a service up."""
        self._traps.clear()
        self.send_faults.clear()
        self.blind_until, self.outage_until = min(self.blind_until, self.elapsed), 0
        for life in self._lives:
            life.commit_faults.clear()
            life.cut_off_until = 0
            _thaw(life)
        self.stir()
        self.advance(0)

    def check(self, within: Duration = "3h") -> None:
        """End every fault, let the work that is open settle, and raise `Violation` unless all invariants hold."""
        self.heal()
        backlog, deadline = checks.Backlog(self), self.elapsed + _length(within)
        while (unsettled := backlog.left()) and self.elapsed < deadline:
            if not any(life.alive for life in self.nodes.values()) and not any(life.error for life in self._failed()):
                self.start()
            self.advance(self.settings.liveness.look_seconds)
        self._bury()
        failures = [f"the service never fails: node {life.name} ended with {life.error!r}" for life in self._failed()]
        if found := [*checks.violations(self), *self.problems, *failures, *unsettled]:
            raise checks.Violation(found)

    @property
    def digest(self) -> str:
        """The head of the hash chain, which stands for every byte of the history."""
        with self.database.read() as sql:
            return log.head(sql)[1].hex()

    # The rest is for the scripted ports.

    def strike(self, life: Life) -> None:
        """Kill a life. If it is a node's, a supervisor starts that again a second later."""
        if life.alive:
            life.die()
            self._supervise(life)

    def wedge(self, life: Life, duration: Duration | None = None) -> None:
        life.loop.paused = life.disturbed = True
        if duration is not None:
            self._loop.call_later(_length(duration) / SECOND, _thaw, life)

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
        wiring.senders = dict.fromkeys(PLATFORMS, scripted.ScriptedSender(life))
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

    def _life(self, node: str) -> Life:
        if node not in self.nodes:
            raise Invalid(f"node {node!r} was never started; call `start({node!r})` first")
        return self.nodes[node]

    def _instant(self, time: str | int) -> int:
        return read_timestamp(time, zone(self.settings.tz)) if isinstance(time, str) else time


async def _answered(request: Callable[[Api[Awaited]], Any], api: Api[Awaited]) -> Any:
    try:
        return await request(api)
    except (StoreError, Crash):
        return None


def _thaw(life: Life) -> None:
    life.loop.paused = not life.alive


def _length(duration: Duration) -> int:
    length = read_duration(duration) if isinstance(duration, str) else micros(duration)
    if length is None or length < 0:
        raise Invalid(f"{duration!r} is not a length of time such as '90s' or '6h'; `set_clock` turns the clock back")
    return length


def _settings(config: str, home: str | Path | None) -> Settings:
    if home and not config and (path := Path(home) / "config.toml").exists():
        config = path.read_text("utf-8-sig")
    try:
        settings = validated(_Settings, {"timezone": "UTC", **tomllib.loads(config)})
    except tomllib.TOMLDecodeError as error:
        raise Invalid(f"cannot read the world's config: {error}") from None
    if settings.store:
        raise Invalid("store: a world keeps its log in SQLite, in its home; `leases=True` acts as a cluster does")
    return settings


def _prepare(database: Database, settings: Settings) -> int:
    """Returns the log's position."""
    store = Store(database, settings, SystemClock())
    store.prepare()
    with store.read() as db:
        if recovery.live_nodes(db):
            raise Refused(f"a node has not stopped in {database.name}, and a world would take its work for lost")
        return db.position


def _scratch_home(opened: ExitStack) -> Path:
    home = Path(tempfile.mkdtemp(prefix="hermes-es-world-"))
    opened.callback(partial(shutil.rmtree, home))
    (home / DATABASE_FILE).write_bytes(_empty_store())
    return home


@cache
def _empty_store() -> bytes:
    """Making the tables takes longer than most scenarios, so it is done once."""
    with tempfile.TemporaryDirectory() as folder:
        with closing(scripted.Scratch(Path(folder) / DATABASE_FILE)) as database:
            _prepare(database, Settings.model_construct())
        return database.path.read_bytes()
