"""Homes to measure, and timing."""

import random
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from hermes_es.api import Connection
from hermes_es.api.calls import TransactionDoor
from hermes_es.api.connection import Api
from hermes_es.api.wiring import open_home
from hermes_es.commands import firing, turns
from hermes_es.domain.run import Outcome
from hermes_es.domain.times import MINUTE
from projections import sessions
from tests.support.clock import ManualClock
from tests.support.programs import configure


@contextmanager
def scratch(config="", clock=None):
    with tempfile.TemporaryDirectory() as folder, opened(Path(folder), config, clock) as es:
        yield es


def opened(home, config="", clock=None):
    home.mkdir(parents=True, exist_ok=True)
    configure(home, f'timezone = "UTC"\n{config}')
    return Connection(open_home(home, clock=clock), "bench")


def in_bulk(es, fill, times=1):
    """Set-up only: many calls in one commit. `fill` is given the API, the transaction and a running number."""
    for first in range(0, times, 2000):

        def command(tx, first=first):
            api = Api(es.wiring, TransactionDoor(es.wiring, tx))
            for number in range(first, min(first + 2000, times)):
                fill(api, tx, number)

        es.wiring.store.execute(command, "bench")


def one_turn(api, tx, chat, text="How did the night's runs go?"):
    receipt = api.queue.send(text, chat_id=chat)
    turn = turns.begin(tx, sessions.find(tx, receipt.session_key), api.wiring.node.ensure(tx))
    turns.finish(tx, turn.id, Outcome(output="All of them completed."))


def busy_home(home, events, jobs=61, chats=1000, config=""):
    """Half of its events are scheduled runs, and half are turns in chats chosen at random. Its jobs end up paused."""
    if home.exists():
        return home
    clock, chance = ManualClock("2020-01-01"), random.Random(0)

    def a_minute(api, tx, _):
        for run in firing.fire_due(tx, api.wiring.node.ensure(tx), jobs):
            api.runs.start(run.id)
            api.runs.complete(run.id, "ok")
        for _ in range(jobs * 4 // 3 if chats else 0):
            one_turn(api, tx, chance.randrange(chats))

    with opened(home.with_suffix(".partial"), config, clock) as es:
        in_bulk(es, lambda api, tx, n: api.jobs.add(f"job{n}", schedule="* * * * *", command="true"), jobs)
        while es.events.head() < events:
            clock.run_until(clock.at + MINUTE)
            in_bulk(es, a_minute)
        es.jobs.pause_all()
    return home.with_suffix(".partial").rename(home)


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def median_seconds(call, times):
    return statistics.median(timed(call) for _ in range(times))
