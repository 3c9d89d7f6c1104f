"""python -m benchmarks [ROW...] prints the table, a row at a time. It fails if a row misses what it must reach."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import console, sides, workloads
from benchmarks.homes import busy_home, opened
from tests.support.postgres import cluster

MB = 1_000_000
missed = []


def row(workload, ours, peers, result, must, met):
    print(f"| {workload} | {ours} | {peers} | {result} | {must} | {'yes' if met else '**no**'} |", flush=True)
    missed.extend([] if met else [workload])


def ratio(workload, ours, peers, times, must, than):
    row(
        workload,
        ours,
        peers,
        f"{times:.{0 if times >= 20 else 1 if times >= 1 else 2}f}× {than}",
        f"{must}×",
        times >= must,
    )


def flat(workload, large, small, most, than):
    row(
        workload,
        ms(large),
        f"{than}: {ms(small)}",
        f"{large / small:.2f}× the time",
        f"at most {most}×",
        large <= most * small,
    )


def ms(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.02 else 0}f} ms"


def in_turn(*measures, rounds=3):
    """The median of each. They take turns, so that a busy moment on the machine hits them alike."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return map(statistics.median, zip(*results, strict=True))


def runs(_):
    for callers, must in ((1, 2), (64, 10)):
        ours, hermes = in_turn(lambda: workloads.runs(callers), lambda: sides.hermes("runs", callers))  # noqa: B023
        dbos, stock = sides.other("dbos", min(callers, 16)), sides.other("stock", callers)
        peers = f"Hermes {hermes:,.0f}; DBOS {dbos:,.0f}; stock eventsourcing {stock:,.0f}"
        ratio(
            f"Runs a second, {callers} caller{'s' * (callers > 1)}",
            f"{ours:,.0f}",
            peers,
            ours / hermes,
            must,
            "Hermes",
        )


def postgres(_):
    with cluster() as server:
        plain = server.new_database().partition("?")[0]
        ours, dbos = in_turn(
            lambda: workloads.runs(64, f'store = "{server.new_database()}"'), lambda: sides.other("dbos", 16, plain)
        )
        peers = f"DBOS {dbos:,.0f}; stock eventsourcing {sides.other('stock', 64, plain):,.0f}"
        spread = workloads.runs(64, f'store = "{server.new_database()}"', processes=4)
    ratio("Runs a second, 64 callers, PostgreSQL", f"{ours:,.0f}", peers, ours / dbos, 3, "DBOS")
    print(f"| The same, with the callers in four processes | {spread:,.0f} | | {spread / ours:.2f}× one process | | |")


def burst(_):
    ours, peer = in_turn(lambda: workloads.burst(1000), lambda: sides.other("apscheduler", 1000))
    ratio("1,000 no-op jobs due at once", ms(ours), f"APScheduler {ms(peer)}", peer / ours, 2, "APScheduler")


def fire(_):
    ours, few = in_turn(lambda: workloads.fire(10_000), lambda: workloads.fire(61))
    hermes = sides.hermes("fire", 10_000)
    ratio("One fire among 10,000 jobs", ms(ours), f"Hermes {ms(hermes)}", hermes / ours, 100, "Hermes")
    flat("The same, against few jobs", ours, few, 1.5, "among 61")


def turn(_):
    ours, hermes = in_turn(lambda: workloads.turn(1000), lambda: sides.hermes("turn", 1000))
    ratio("One turn among 1,000 sessions", ms(ours), f"Hermes {ms(hermes)}", hermes / ours, 25, "Hermes")
    flat("The same among 100,000", workloads.turn(100_000), ours, 1.5, "among 1,000")


def rebuild(data):
    home = busy_home(data / "million", 1_000_000)
    (ours, peak), stock = in_turn(lambda: workloads.rebuild(home), lambda: sides.other("stock_read", 1_000_000))
    peers = f"stock eventsourcing only reads {stock:,.0f}"
    ratio("Events a second, rebuilding from 1M", f"{ours:,.0f}", peers, ours / stock, 0.4, "that")
    row("Its peak memory", f"{peak / MB:.0f} MB", "", "", "300 MB", peak < 300 * MB)


def past(data):
    home = busy_home(data / "million", 1_000_000)
    ours, replay = in_turn(lambda: workloads.past(home), lambda: workloads.replay(home))
    ratio(
        "The slowest view `--at` an instant of 1M events",
        ms(ours),
        f"a replay {ms(replay)}",
        replay / ours,
        50,
        "a replay",
    )


def start(data):
    large, empty = busy_home(data / "million", 1_000_000), data / "empty"
    if not empty.exists():
        opened(empty).close()
    for name, measure in (
        ("`serve` until ready", workloads.until_ready),
        ("`cron runs`", lambda home: workloads.command(home, "cron", "runs")),
    ):
        times = in_turn(lambda: measure(large), lambda: measure(empty), rounds=7)  # noqa: B023
        flat(f"{name}, on 1M events", *times, 1.3, "empty")


def cron_list(_):
    ours, hermes = in_turn(lambda: workloads.cron_list(61), lambda: sides.hermes("cron_list", 61))
    ratio("`cron list` of 61 jobs, whole process", ms(ours), f"Hermes {ms(hermes)}", hermes / ours, 2, "Hermes")


def lateness(_):
    late = workloads.lateness()
    row("Lateness of a fire, p99", ms(late), "Hermes polls every 60 s", "", "50 ms", late <= 0.05)


def pages(data):
    page, seconds = console.slowest_page(busy_home(data / "million", 1_000_000))
    row(f"The console's slowest page on 1M events: {page}", ms(seconds), "", "", "300 ms", seconds <= 0.3)


def footprint(data):
    memory, share = workloads.idle()
    row(
        "Idle `serve`",
        f"{memory / MB:.0f} MB, {share:.1%} of a core",
        "",
        "",
        "100 MB, 1%",
        memory < 100 * MB and share < 0.01,
    )
    size = workloads.bytes_a_run(busy_home(data / "runs", 100_000, chats=0))
    row("Disk for a scheduled run, views included", f"{size:,.0f} bytes", "", "", "2 KB", size <= 2048)


ROWS = {
    measure.__name__: measure
    for measure in (runs, postgres, burst, fire, turn, rebuild, past, start, cron_list, lateness, pages, footprint)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--data", type=Path, help="keep the large stores here, to use them again")
    args = parser.parse_args()
    print("| Workload | hermes-es | Peers | Result | Must | Met |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.rows or ROWS:
            ROWS[name](args.data or Path(folder))
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)
