"""The world: what a test can do to the production runtime, and the check that it held. `stage` runs it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hermes_es.api import working
from hermes_es.api.awaited import AwaitedDoor
from hermes_es.api.calls import Awaited
from hermes_es.api.connection import Api
from hermes_es.api.queue import Receipt
from hermes_es.api.wiring import Wiring
from hermes_es.domain.errors import Invalid, StoreError
from hermes_es.domain.times import SECOND
from hermes_es.store import log
from hermes_es.testing import checks
from hermes_es.testing.hosts import Life
from hermes_es.testing.loop import Crash
from hermes_es.testing.scripted import SendFault
from hermes_es.testing.stage import Duration, Stage, length_of


class World(Stage):
    """Nothing happens in it except during a call, and the same calls always give the same log."""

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
        self._life(node).thaw()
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
            self._life(node).cut_off_until = self.elapsed + length_of(duration)
        else:
            self.outage_until = self.elapsed + length_of(duration)
        self._loop.call_later(length_of(duration) / SECOND, self.stir)

    def blindfold(self, duration: Duration) -> None:
        """For this long, no look at a lock or a pid tells anything."""
        self.blind_until = self.elapsed + length_of(duration)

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
            life.thaw()
        self.stir()
        self.advance(0)

    def check(self, within: Duration = "3h") -> None:
        """End every fault, let the work that is open settle, and raise `Violation` unless all invariants hold."""
        self.heal()
        backlog, deadline = checks.Backlog(self), self.elapsed + length_of(within)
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

    def _life(self, node: str) -> Life:
        if node not in self.nodes:
            raise Invalid(f"node {node!r} was never started; call `start({node!r})` first")
        return self.nodes[node]


async def _answered(request: Callable[[Api[Awaited]], Any], api: Api[Awaited]) -> Any:
    try:
        return await request(api)
    except (StoreError, Crash):
        return None
