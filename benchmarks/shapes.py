"""Each feature through each interface, on stores of awkward shapes: python -m benchmarks.shapes [SHAPE...].

It prints a column for each store: milliseconds, the median of three. What stays flat along a row does not grow with
history. With --whole, commands that read the whole log follow, once each, with their peak memory.
"""

import argparse
import asyncio
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import hermes_es
from benchmarks import console
from benchmarks.homes import busy_home, in_bulk, median_seconds, one_turn, opened
from benchmarks.workloads import COMMAND, watched
from hermes_es.api.upkeep import restore
from tests.support.clock import ManualClock
from tests.support.postgres import cluster
from tests.support.programs import Served, configure

KEY = "agent:main:api:dm:0"
WHOLE = (
    "rebuild",
    "verify",
    "backup FILE",
    "export --format ndjson --out FILE",
    "log",
    "whatif --rule age",
    "cron stats",
)


def a_run(api, tx, _, output="ok"):
    api.runs.complete(api.runs.start(api.runs.claim("job0").id).id, output)


def filled(fill, times):
    def make(home):
        if not home.exists():
            with opened(home, clock=ManualClock("2020-01-01")) as es:
                es.jobs.add("job0", schedule="* * * * *", command="true")
                es.jobs.pause_all()
                for each, count in ((a_run, 1), (lambda api, tx, _: one_turn(api, tx, 0), 1), (fill, times)):
                    in_bulk(es, each, count)
        return home

    return make


SHAPES = {
    "small": filled(a_run, 1),
    "million": partial(busy_home, events=1_000_000),
    "ten-million": partial(busy_home, events=10_000_000),
    "long-session": filled(lambda api, tx, _: one_turn(api, tx, 0), 100_000),
    "500k-runs": filled(a_run, 500_000),
    "100k-jobs": filled(lambda api, tx, n: api.jobs.add(f"more{n}", schedule=f"{n % 60} 3 * * *", prompt="x"), 99_000),
    "16MB-outputs": filled(partial(a_run, output="a line of output\n" * 940_000), 20),
}


def features(es):
    """For each: a Python call, a command, and a route to get or one to post a body to."""
    past, run = es.events.head() * 3 // 4, es.runs.list("job0", limit=1)[0].id
    return {
        "the last 20 runs": (lambda es: es.runs.list(limit=20), "cron runs", "runs?limit=20"),
        "a job's runs in the past": (
            lambda es: es.runs.list("job0", limit=20, at=past),
            f"cron runs job0 --at {past}",
            f"runs?job=job0&limit=20&at={past}",
        ),
        "a run's output": (lambda es: es.runs.output(run), f"cron output {run}", f"runs/{run}/output"),
        "all jobs": (lambda es: es.jobs.list(), "cron list", "jobs"),
        "status": (lambda es: es.recovery.health(), "cron status", "status"),
        "a session": (lambda es: es.queue.messages(KEY, limit=10), f"session show {KEY}", f"sessions/{KEY}"),
        "all sessions in the past": (
            lambda es: es.sessions.list(at=past),
            f"session list --at {past}",
            f"sessions?at={past}",
        ),
        "why, a job": (lambda es: es.history.why("job0"), "why job0", "why/job0"),
        "why, a session": (lambda es: es.history.why(KEY), f"why {KEY}", f"why/{KEY}"),
        "a job's first events": (
            lambda es: es.events.list(job="job0", limit=50),
            "log --job job0 --limit 50",
            "events?job=job0&limit=50",
        ),
        "events of a rare type": (
            lambda es: es.events.list(type="run.unknown", limit=50),
            "log --type run.unknown --limit 50",
            "events?type=run.unknown&limit=50",
        ),
        "diff of 10 events": (
            lambda es: es.history.diff(max(past - 10, 0), past),
            f"diff {max(past - 10, 0)} {past}",
            f"diff?a={max(past - 10, 0)}&b={past}",
        ),
        "a message in": (
            lambda es: es.queue.send("/status", chat_id=0),
            "send /status",
            ("messages", {"platform": "api", "chat_id": "0", "text": "/status"}),
        ),
        "a new job": (
            lambda es: es.jobs.add(schedule="@yearly", prompt="x"),
            "cron create @yearly x",
            ("jobs", {"name": "x", "schedule": "@yearly", "prompt": "x"}),
        ),
    }


def measure(home):
    times = {}

    def note(row, call):
        times[row] = ms(median_seconds(call, 3))

    def command(words):
        done = subprocess.run([COMMAND, "--home", home, *words.split()], capture_output=True, text=True)
        assert "Error" not in done.stderr, done.stderr

    def request(path):
        path, body = (path, None) if isinstance(path, str) else path
        served.http.request("POST" if body else "GET", f"/api/{path}", json=body).raise_for_status()

    with ExitStack() as stack:
        es, loop = stack.enter_context(hermes_es.connect(home)), stack.enter_context(asyncio.Runner())
        awaited = loop.run(hermes_es.connect_async(home).__aenter__())
        stack.callback(lambda: loop.run(awaited.close()))
        served = Served(home, home / "serve.log")
        stack.callback(served.stop)
        served.wait_until_ready()
        for name, (call, words, path) in features(es).items():
            note(f"{name}: Python", partial(call, es))
            note(f"{name}: awaited", lambda call=call: loop.run(call(awaited)))
            note(f"{name}: command", partial(command, words))
            note(f"{name}: HTTP", partial(request, path))
    page, seconds = console.slowest_page(home)
    return {**times, "the console's slowest page": f"{ms(seconds)} ({page})"}


def measure_whole(home):
    times = {}
    for words in WHOLE:
        with tempfile.TemporaryDirectory() as folder:
            seconds, peak = watched(home, *words.replace("FILE", f"{folder}/out").split())
        times[f"`{words}`"] = f"{seconds:,.1f} s, {peak / 1e6:.0f} MB"
    return times


def ms(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.01 else 0}f}"


def on_postgres(home, server, folder):
    with hermes_es.connect(home) as es:
        es.history.backup(folder / "moving.db", replace=True)
    moved = folder / f"{home.name}-postgres"
    moved.mkdir()
    configure(moved, f'timezone = "UTC"\nstore = "{server.new_database()}"')
    restore(folder / "moving.db", moved)
    return moved


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--data", type=Path, help="keep the stores here, to use them again")
    parser.add_argument("--postgres", action="store_true", help="move each store to PostgreSQL first")
    parser.add_argument("--whole", action="store_true", help="also run the commands that read the whole log")
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(cluster()) if args.postgres else None
        homes = (SHAPES[name]((args.data or folder) / name) for name in args.shapes or SHAPES)
        homes = (on_postgres(home, server, folder) if server else home for home in homes)
        columns = {home.name: measure(home) | (measure_whole(home) if args.whole else {}) for home in homes}
    print(f"| | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")
