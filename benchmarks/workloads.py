"""Our side of each workload, through the public API or the real command, with default durability."""

import asyncio
import multiprocessing
import random
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from pathlib import Path

import psutil

import hermes_es
from benchmarks.homes import in_bulk, median_seconds, one_turn, scratch, timed
from benchmarks.peers.callers import per_second
from hermes_es.adapters.agents.function import FunctionAgent
from hermes_es.api import working
from hermes_es.domain.times import SECOND
from hermes_es.runtime.service import Service
from hermes_es.store import log
from hermes_es.store.bulk import uncollected
from projections import VIEWS_OF
from tests.support.clock import ManualClock
from tests.support.programs import Served, wait_for

COMMAND = Path(sys.executable).with_name("hermes-es")


def runs(callers, config="", processes=1):
    with scratch(config) as es:
        es.jobs.add("job", schedule="0 3 * * 1", command="true")
        if processes == 1:
            return _runs(es.wiring.home, callers)
        context = multiprocessing.get_context("spawn")
        with context.Manager() as manager, context.Pool(processes) as pool:
            return sum(
                pool.starmap(_runs, [(es.wiring.home, callers // processes, manager.Barrier(processes))] * processes)
            )


def _runs(home, callers, together=None):
    def record():
        run = es.runs.claim("job")
        es.runs.start(run.id)
        es.runs.complete(run.id)

    with hermes_es.connect(home) as es:
        if together:
            together.wait()
        return per_second(record, callers)


def burst(count):
    """From the instant at which they are all due until the last job's own code begins."""
    started = []

    async def serve(es):
        async def nothing(request):
            started.append(time.time())
            if len(started) == count:
                service.stop()
            return "done"

        es.wiring.agent = FunctionAgent(nothing)
        async with working.node(es.wiring, "serve") as context:
            service = Service(context)
            await service.run()

    with scratch() as es:
        due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=3)
        in_bulk(es, lambda api, tx, n: api.jobs.add(schedule=due.isoformat(), prompt="nothing"), count)
        asyncio.run(serve(es))
        assert len(es.runs.list(status="completed")) == count
    return max(started) - due.timestamp()


def fire(count):
    """Jobs fall due one at a time, each for the first time since the process started."""
    clock = ManualClock()

    def add(api, tx, n):
        api.jobs.add(schedule=f"{n % 60} {n // 60 % 24} {5 + n // 1440} * *", prompt="a prompt")

    def one():
        (run,) = es.runs.claim_due()
        es.runs.start(run.id)
        es.runs.complete(run.id)

    with scratch(clock=clock) as es:
        in_bulk(es, add, count)
        es.events.rebuild()  # which empties the caches
        clock.set("2027-01-04 23:59")
        times = []
        for _ in range(61):
            clock.at += 60 * SECOND
            times.append(timed(one))
    return statistics.median(times)


def turn(count):
    """Accepting a message, starting its turn and recording the reply: three commits, with both texts."""
    chance = random.Random(0)

    def one():
        es.queue.send("How did the night's runs go?", chat_id=chance.randrange(count))
        es.turns.complete(es.turns.next().id, "All of them completed.")

    with scratch() as es:
        in_bulk(es, one_turn, count)
        return median_seconds(one, 300)


def rebuild(home):
    """Events a second, and the peak memory in bytes, of the whole `rebuild` process."""
    with hermes_es.connect(home) as es:
        events = es.events.head()
    seconds, peak = watched(home, "rebuild")
    return events / seconds, peak


def watched(home, *args):
    """The seconds that a command takes, and its peak memory in bytes."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([COMMAND, "--home", home, *args], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - began, peak


def past(home):
    """The slowest view's mean time at seven instants, on a new connection."""
    with hermes_es.connect(home) as es:
        views = [
            es.jobs.list,
            es.sessions.list,
            es.queue.list,
            es.recovery.list,
            lambda at: es.runs.list(limit=20, at=at),
        ]
        return max(statistics.mean(timed(partial(view, at=point)) for point in _instants(es)) for view in views)


def replay(home):
    """The mean time of a replay in memory to the same instants."""
    with hermes_es.connect(home) as es, uncollected():
        points, rows, replays, began = _instants(es), {}, [], time.perf_counter()
        for after, until in zip([0, *points], points, strict=False):
            with es.wiring.store.read() as db:
                for record in chain.from_iterable(log.replay(db.sql, after, until)):
                    for view in VIEWS_OF[type(record.event)]:
                        for id in view.keys(record):
                            rows[view.name, id] = view.fold(rows.get((view.name, id)) or view.row(id), record)
            replays.append(time.perf_counter() - began)
    return statistics.mean(replays)


def _instants(es):
    return [es.events.head() * eighth // 8 for eighth in range(1, 8)]


def command(home, *args):
    return timed(lambda: subprocess.run([COMMAND, "--home", home, *args], capture_output=True, check=True))


def until_ready(home):
    began = time.perf_counter()
    served = Served(home, home / "serve.log").wait_until_ready()
    took = time.perf_counter() - began
    served.stop()
    return took


def cron_list(count):
    with scratch() as es:
        in_bulk(es, lambda api, tx, n: api.jobs.add(schedule="every 1d", prompt="a prompt", name=f"job {n}"), count)
        return statistics.median(command(es.wiring.home, "cron", "list") for _ in range(11))


def lateness(fires=300):
    """The 99th percentile, from a slot to the moment at which its command's own process reads the clock."""
    with scratch() as es:
        home, first = es.wiring.home, datetime.now(UTC) + timedelta(seconds=4)
        slots = [first + timedelta(milliseconds=70 * number) for number in range(fires)]
        for slot in slots:
            es.jobs.add(schedule=slot.isoformat(), command="exec date +%s.%N")
        served = Served(home, home / "serve.log").wait_until_ready()
        time.sleep((slots[-1] - datetime.now(UTC)).total_seconds())
        wait_for(lambda: len(es.runs.list(status="completed")) == fires)
        served.stop()
        late = [float(es.runs.output(run.id).output) - run.scheduled_for.timestamp() for run in es.runs.list()]
    return statistics.quantiles(late, n=100)[98]


def idle(seconds=20):
    """The memory in bytes, and the share of a core, of a `serve` with 61 jobs and nothing due."""
    with scratch() as es:
        in_bulk(es, lambda api, tx, n: api.jobs.add(schedule="every 1d", command="true"), 61)
        served = Served(es.wiring.home, es.wiring.home / "serve.log").wait_until_ready()
        process = psutil.Process(served.process.pid)
        share, memory = process.cpu_percent(seconds) / 100, process.memory_info().rss
        served.stop()
    return memory, share


def bytes_a_run(home):
    with hermes_es.connect(home) as es:
        count = len(es.runs.list())
    return (home / "events.db").stat().st_size / count
