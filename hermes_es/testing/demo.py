"""A simulated week for the console to show, and a service in which no command runs and nothing is sent."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random

from hermes_es.adapters.agents.command import CommandAgent
from hermes_es.adapters.host import SystemClock
from hermes_es.api.console import SIMULATED_FILE
from hermes_es.api.wiring import Wiring, open_database
from hermes_es.domain.address import Address
from hermes_es.domain.liveness import Process
from hermes_es.domain.times import DAY, HOUR, MINUTE, local
from hermes_es.ports import Launch, Stream
from hermes_es.settings import Settings
from hermes_es.store.store import Store
from hermes_es.testing.homes import PLATFORMS
from hermes_es.testing.world import World

_OPS = "telegram:ops"
_DIGEST = "Read every thread of the past week, and write the digest."
_BRIEFING = "Summarise today's calendar and the open incidents."
_BACKUP, _SYNC, _LINKS = "simulated-backup --incremental", "simulated-sync inbox", "simulated-link-check docs/"
_POISON = "Convert this 900-page scan to text"
_CHATS = (("telegram", "1001"), ("discord", "2002"), ("slack", "3003"))
_TALK = {
    "How did today's jobs go?": "The backup and every sync completed.",
    "What is on my calendar tomorrow?": "Two meetings, both before noon.",
    "Draft a reply to the supplier": "Here is a draft that accepts the new date.",
    "Which links are broken?": "Three, all on the install page.",
}
_NOTHING_RAN = b"This is the demo: nothing was really run.\n"
Plan = list[tuple[int, Callable[[], object]]]


def write_week(home: Path, end: int, tz: str) -> Settings:
    """Fill an empty home with the seven days before `end`. The worst of it happens on the last day."""
    start, chance = end - 7 * DAY, Random(0)
    config = f'timezone = "{tz}"\nsession_reset.mode = "idle"\n'
    with World(config, start=start, home=home) as world:
        (home / "config.toml").write_text(config)
        (home / SIMULATED_FILE).write_text("`hermes-es demo` made up everything in this home.\n")
        _add_jobs(world, chance, end)
        world.start()
        for time, act in sorted([*_chatter(world, chance, end), *_incidents(world, end)], key=lambda step: step[0]):
            world.advance_to(max(time, world.wall))
            act()
        world.advance_to(end - MINUTE)
        world.stop()
        return world.settings


def _add_jobs(world: World, chance: Random, end: int) -> None:
    """The hours follow from `end`, so that the same things collide whenever the demo is started."""
    digest, backup, briefing = (local(end - hours * HOUR, world.settings.tz) for hours in (22, 17, 8))
    add = partial(world.es.jobs.add, deliver=_OPS)
    add("weekly-digest", schedule=f"0 {digest.hour} * * {digest.isoweekday() % 7}", prompt=_DIGEST)
    add("daily-briefing", schedule=f"0 {briefing.hour} * * *", prompt=_BRIEFING)
    add("daily-backup", schedule=f"30 {backup.hour} * * *", command=_BACKUP)
    add("inbox-sync", schedule="every 1h", command=_SYNC, deliver=(), failure_deliver=_OPS)
    add("link-check", schedule="every 6h", command=_LINKS, retries=1, retry_delay=600)
    add("monthly-invoices", schedule="0 9 1 * *", prompt="Prepare last month's invoices.")
    world.es.jobs.pause("monthly-invoices", "waiting for the new template")
    world.scripts |= {
        _DIGEST: "work 3h; sleep 8m; work 172m; echo Digest: 214 threads, 9 decisions, 3 open questions.",
        _BRIEFING: lambda: f"work {chance.randint(70, 200)}s; echo Three meetings today, and no open incident.",
        _BACKUP: lambda: f"echo Scanning.; work {chance.randint(9, 16)}m; echo Copied {chance.randint(200, 900)} MB.",
        _SYNC: lambda: f"work {chance.randint(4, 15)}s; echo Fetched {chance.randint(2, 40)} messages.",
        _LINKS: lambda: f"work {chance.randint(20, 50)}s; echo Checked 412 links.",
        _POISON: "work 2m; crash",
        **{text: f"work {20 + 15 * n}s; echo {reply}" for n, (text, reply) in enumerate(_TALK.items())},
    }


def _chatter(world: World, chance: Random, end: int) -> Plan:
    """Nobody writes while the service is wedged."""
    hours = [hour for hour in range(2, 7 * 24) if not 9 <= hour <= 14]
    return [
        (
            end - hour * HOUR + chance.randrange(50) * MINUTE,
            partial(world.send, chance.choice(list(_TALK)), platform=platform, chat_id=chat),
        )
        for platform, chat in _CHATS
        for hour in (*chance.sample(hours, 7), *chance.sample(hours[:16], 2))
    ]


def _incidents(world: World, end: int) -> Plan:
    def wedge() -> None:
        """The service deadlocks in a run. A `cron tick` finds the run silent past its bound."""
        world.call(lambda api: api.runs.trigger("daily-backup"))
        world.advance("6m")
        world.freeze()
        world.advance("2h5m")
        world.tick()
        world.advance("10m")
        world.crash()
        world.start()

    def break_links_once() -> None:
        script, world.scripts[_LINKS] = world.scripts[_LINKS], "work 40s; echo 3 of 412 links are broken.; exit 1"
        world.advance("2m")
        world.fail_sends(1, "permanent")
        world.scripts[_LINKS] = script

    def burst() -> None:
        for text in _TALK:
            world.send(text, chat_id="1001")
            world.advance("4s")

    return [
        (end - 100 * HOUR + 7 * MINUTE, partial(world.stop, restart=True)),
        (end - 30 * HOUR + 7 * MINUTE, burst),
        (end - 13 * HOUR - 20 * MINUTE, wedge),
        (end - 6 * HOUR - MINUTE, break_links_once),
        (end - 3 * HOUR - 40 * MINUTE, partial(world.send, _POISON, chat_id="4004")),
    ]


def harmless(home: Path, settings: Settings) -> Wiring:
    """The real service, but for its processes, agent and senders. No setting comes from the environment."""
    database, presence = open_database(home, settings)
    store = Store(database, settings, SystemClock())
    store.prepare()
    wiring = Wiring(home, store, presence)
    wiring.processes, wiring.agent = _NoProcesses(), CommandAgent(("agent",))
    wiring.senders = dict.fromkeys(PLATFORMS, _NoSender())
    return wiring


class _NoChild:
    process = Process(pid=0, boot="simulated")

    def __init__(self, sink: Callable[[Stream, bytes], None]) -> None:
        self._sink = sink

    async def run(self) -> int:
        self._sink("stdout", _NOTHING_RAN)
        await asyncio.sleep(3)  # long enough to be seen running
        return 0

    def close(self) -> None:
        """There is nothing to let go of."""


class _NoProcesses:
    def spawn(self, work: str, launch: Launch, sink: Callable[[Stream, bytes], None]) -> _NoChild:
        return _NoChild(sink)

    def cpu_seconds(self, process: Process) -> float:
        return 0

    def is_local(self, process: Process) -> bool:
        return True

    def is_running(self, process: Process) -> bool:
        return False

    async def end(self, process: Process) -> None:
        """There is nothing to end."""


class _NoSender:
    def split(self, text: str) -> Sequence[str]:
        return [text]

    async def send(self, target: Address, text: str, key: str) -> None:
        """It goes nowhere."""
