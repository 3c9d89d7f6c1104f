"""Seeded random scenarios: work and faults mixed on one to three nodes, then the invariants."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

from hermes_es.domain.errors import Refused
from hermes_es.runtime.context import logger
from hermes_es.testing.checks import Violation
from hermes_es.testing.player import Player
from hermes_es.testing.world import World

Step = tuple[Any, ...]
"""The name of one of `Player`'s methods, then its arguments."""
_STEPS = 16
_SETTLE_WITHIN = "30m"
# The limits on silence are short, so that a scenario of a few minutes reaches them.
_CONFIG = """liveness = {{ inactivity_seconds = 12, script_seconds = 12, floor_seconds = 36, stamp_seconds = 5 }}
recovery.drain_seconds = 4
cluster.lease_seconds = 10
session_reset = {{ mode = "{reset}", idle_minutes = 0.5 }}
queue = {{ mode = "{mode}", max_parallel = {parallel} }}
scheduler.max_parallel = {parallel}
"""
_SCHEDULES = ("every 15s", "every 45s", "* * * * *", "in 1s", "in 1s", "in 5s")
_SCRIPTS = (
    *("echo done", "work 2s; echo done", "echo begun; work 8s; echo done", "work 50s", "work 50s", "sleep 3s; exit 1"),
    *("echo begun; hang", "trap 3s; hang", "trap 15s; work 20s", "trap 15s; hang", "background 20s; echo done"),
)


@dataclass(frozen=True)
class Scenario:
    """Plain data, so that it can be printed, shrunk and pasted into a test."""

    steps: Sequence[Step]
    config: str = ""
    leases: bool = False
    latency: float = 0
    seed: int = 0

    @classmethod
    def of_seed(cls, seed: int) -> "Scenario":
        random = Random(seed)
        pick = random.choice
        nodes = "abc"[: pick((1, 1, 2, 2, 3))]
        config = _CONFIG.format(
            reset=pick(("none", "idle")), mode=pick(("latest", "fifo", "interrupt")), parallel=pick((2, 8))
        )
        # Each seed has only some kinds of fault, so that none is always masked by another.
        faults = [kind for kind in _faults(random, nodes) if random.random() < 0.4]
        kinds = [*_work(random, nodes), *faults]
        steps = [*(("start", node) for node in nodes), _job(random, "j0"), ("advance", 1)]
        for _ in range(_STEPS):
            steps.append(pick(kinds)())
            if random.random() < 0.5:
                steps.append(("advance", pick((0.1, 0.3, 1, 3, 6, 14))))
        return cls(steps, config, random.random() < 0.4, pick((0, 0.05, 0.5)), seed)

    def play(self) -> str:
        """Returns the digest of the history, or raises `Violation`."""
        with World(self.config, leases=self.leases, latency=self.latency, seed=self.seed) as world, _quiet():
            player = Player(world)
            for name, *arguments in self.steps:
                with suppress(Refused):  # a step may find its job removed, or its node never started
                    getattr(player, name)(*arguments)
            if player.latest > world.wall:  # a clock that is behind is a fault too
                world.set_clock(player.latest)
            world.check(_SETTLE_WITHIN)
            return world.digest

    def shrunk(self, invariant: str) -> "Scenario":
        """A scenario that breaks the same invariant, and from which no single step can be left out."""
        best, size = self, len(self.steps) // 2
        while size:
            before = len(best.steps)
            for start in range(before - size, -size, -size):
                trial = replace(best, steps=[*best.steps[: max(start, 0)], *best.steps[start + size :]])
                if invariant in map(_name, _attempt(trial)[1]):
                    best = trial
            size = size // 2 or int(len(best.steps) < before)
        return best

    def source(self) -> str:
        """Python that plays it."""
        steps = "".join(f"        {step!r},\n" for step in self.steps)
        options = f"config={self.config!r},\n    leases={self.leases}, latency={self.latency}, seed={self.seed},"
        return f"from hermes_es.testing import Scenario\n\nScenario(\n    [\n{steps}    ],\n    {options}\n).play()"


class Result(NamedTuple):
    seed: int
    digest: str
    violations: list[str]
    shrunk: Scenario | None


def simulate(seeds: Iterable[int], *, shrink: bool = True) -> Iterator[Result]:
    for seed in seeds:
        scenario = Scenario.of_seed(seed)
        digest, found = _attempt(scenario)
        yield Result(seed, digest, found, scenario.shrunk(_name(found[0])) if found and shrink else None)


def _job(random: Random, id: str) -> Step:
    pick = random.choice
    fields = {
        "schedule": pick(_SCHEDULES),
        pick(("command", "prompt")): pick(_SCRIPTS),
        "overlap": pick(("skip", "skip", "queue", "allow")),
        "catch_up": pick(("once", "once", "skip", "all")),
        "repeat": pick((2, 4)),
        **pick(({}, {"deliver": "telegram:1"}, {"retries": 1, "retry_delay": 2}, {"max_runtime": 6})),
    }
    if fields["catch_up"] != "all" and random.random() < 0.5:  # a jump would owe an endless job a hundred runs
        del fields["repeat"]
    return ("job", id, fields)


def _work(random: Random, nodes: str) -> list[Callable[[], Step]]:
    pick, jobs = random.choice, ("j0", "j0", "j1")

    def message() -> Step:
        text = pick(("", "", "/queue ")) + pick(("hello", "hello", *_SCRIPTS[:3], pick(_SCRIPTS)))
        text = pick(("/new", "/stop", "/status")) if random.random() < 0.1 else text
        return ("message", text, pick((1, 1, 2)), random.randrange(30), pick(nodes))

    verbs = ("pause", "resume", "resume", "remove", "edit", "backfill", "run", "run", "cancel", "cancel")
    return [
        *[message] * 4,
        lambda: _job(random, pick(jobs)),
        lambda: ("operate", pick(verbs), pick(jobs)),
        lambda: ("start", pick(nodes)),
    ]


def _faults(random: Random, nodes: str) -> list[Callable[[], Step]]:
    pick, between = random.choice, random.randint
    return [
        lambda: ("crash", pick(nodes)),
        lambda: ("restart", pick(nodes), pick((None, between(1, 10)))),
        lambda: ("at_point", between(1, 25)),
        lambda: ("message", "work 1s; crash", pick((1, 3)), random.randrange(30), pick(nodes)),
        lambda: ("drain", pick(nodes), pick((False, True))),
        lambda: ("reboot", pick(nodes)),
        lambda: ("reuse_pids", pick(nodes)),
        lambda: ("lose_commits", between(1, 3), pick(nodes), False),
        lambda: ("lose_commits", between(1, 3), pick(nodes), True),
        lambda: ("cut_off", pick((2, 15, 45)), pick((None, *nodes))),
        lambda: ("jump", pick((-86400, -100, -10, 10, 100, 86400))),
        lambda: ("sleep", pick((8, 50)), pick(nodes)),
        lambda: ("freeze", pick(nodes), pick((8, 50))),
        lambda: ("wedge", pick(nodes)),
        lambda: ("stall", between(1, 25), pick((15, 50))),
        lambda: ("blindfold", pick((8, 50))),
        lambda: ("tick", pick(nodes)),
        lambda: ("fire", pick(("j0", "j1")), pick(nodes)),
        lambda: ("fail_sends", between(1, 3), pick(("temporary", "permanent", "unanswered", "exception"))),
    ]


def _attempt(scenario: Scenario) -> tuple[str, list[str]]:
    try:
        return scenario.play(), []
    except Violation as violation:
        return "", violation.found
    except Exception as error:  # noqa: BLE001  a finding like any other, which its scenario shows in full
        return "", [f"no call raises {type(error).__name__}: {error}"]


def _name(violation: str) -> str:
    return violation.partition(":")[0]


@contextmanager
def _quiet() -> Iterator[None]:
    """The runtime logs each fault that it meets, and here they are all meant."""
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
