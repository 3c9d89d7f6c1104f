"""The `cron` commands that only read."""

import sys
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

from hermes_es.api.jobs import SkipReport
from hermes_es.api.runs import RunOutput, RunReport
from hermes_es.cli import options
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import details, duration, local_time, plain, print_json, say, table
from hermes_es.domain.errors import NotFound

if TYPE_CHECKING:
    from hermes_es.history.stats import Spread


@click.command(cls=Command)
@options.job()
@options.at
@options.as_json
def show(job: str, at: str | None, as_json: bool) -> None:
    """Show all of one job."""
    found = connect().jobs.get(job, at=at)
    if as_json:
        print_json(found)
        return
    details((name, _shown(value, found.tz)) for name, value in found if value and name != "position")


@click.command(cls=Command)
@options.job(required=False)
@click.option(
    "--status", type=click.Choice(["claimed", "running", "completed", "failed", "unknown"]), help="Only these."
)
@options.limit(20)
@options.at
@options.as_json
def runs(job: str | None, status: str | None, limit: int, at: str | None, as_json: bool) -> None:
    """List runs, newest first. The table has the skipped slots among them."""
    es = connect()
    listed = es.runs.list(job, status=status, limit=limit + 1, at=at)
    found, older = listed[:limit], listed[limit:]
    if as_json:
        print_json(found)
        return
    skipped = [] if status else es.jobs.skips(job, limit=limit + 1, at=at)
    if older:
        skipped = [skip for skip in skipped if skip.position > found[-1].position]
    merged: list[RunReport | SkipReport] = sorted([*found, *skipped[:limit]], key=lambda row: -row.position)
    run_table(merged, es.wiring.settings.tz, f"No run is {status}." if status else "No runs yet.")
    if cut := " and ".join(what for what, more in (("runs", older), ("skips", skipped[limit:])) if more):
        say(f"Of the {cut}, these are the latest {limit}. --limit shows more.", err=True)


@click.command(cls=Command)
@options.job(required=False)
@options.limit(50)
@options.at
@options.as_json
def skips(job: str | None, limit: int, at: str | None, as_json: bool) -> None:
    """List the slots that did not run, and why."""
    es = connect()
    found, tz = es.jobs.skips(job, limit=limit, at=at), es.wiring.settings.tz
    if as_json:
        print_json(found)
        return
    rows = [
        (skip.job_name, skip.reason, skip.count, local_time(skip.first, tz), local_time(skip.last, tz))
        for skip in found
    ]
    table(("JOB", "REASON", "SLOTS", f"FIRST ({tz})", "LAST"), rows, "No slot has been skipped.")


@click.command(cls=Command)
@click.argument("run")
@options.at
@options.as_json
def output(run: str, at: str | None, as_json: bool) -> None:
    """Print what a run wrote, or has written so far. A job stands for its latest run."""
    es = connect()
    try:
        ids = [latest.id for latest in es.runs.list(run, limit=1, at=at)]
    except NotFound:  # it names no job
        ids = [run]
    if not ids:
        raise NotFound(f"job {run} has not run yet")
    found = es.runs.output(ids[0], at=at)
    print_json(found) if as_json else print_output(found)


@click.command(cls=Command)
@options.at
@options.as_json
def status(at: str | None, as_json: bool) -> None:
    """Say whether the scheduler is well. Exits 1, and says why, if it is not ticking or a job is OVERDUE."""
    es = connect()
    health, tz = es.recovery.health(at=at), es.wiring.settings.tz
    if as_json:
        print_json(health)
    else:
        state = "paused (`cron resume --all`)" if health.paused else "ticking" if health.ticking else "not ticking"
        details(
            [
                ("Scheduler", state),
                ("Served by", ", ".join(f"node {node.id} (pid {node.pid})" for node in health.nodes)),
                ("Last tick", local_time(health.last_tick_at, tz)),
                ("Active jobs", health.jobs),
                ("Running", health.running),
                ("Next due", local_time(health.next_run_at, tz)),
            ]
        )
        for problem in health.problems[:20]:
            say(problem)
        if len(health.problems) > 20:
            say(f"... and {len(health.problems) - 20} more.")
    sys.exit(0 if health.ok else 1)


@click.command(cls=Command)
@options.job(required=False)
@click.option("--since", metavar="TIME", help='Only from this time on: "7d ago", 2027-01-01.')
@options.at
@options.as_json
def stats(job: str | None, since: str | None, at: str | None, as_json: bool) -> None:
    """Show each job's success rate, durations, lateness and tokens."""
    found = connect().history.stats(job, since=since, at=at)
    if as_json:
        print_json(found)
        return
    rows = [
        (
            row.job_name,
            row.runs,
            None if row.success_rate is None else f"{int(row.success_rate * 1000 + 1e-9) / 10:g}%",  # 100% is all
            row.failed,
            row.unknown,
            row.skipped,
            _spread(row.duration),
            _spread(row.lateness),
            f"{row.input_tokens}/{row.output_tokens}" if row.input_tokens or row.output_tokens else None,
        )
        for row in found
    ]
    headings = ("JOB", "RUNS", "SUCCESS", "FAILED", "UNKNOWN", "SKIPPED")
    table((*headings, "TOOK p50/p95/max", "LATE p50/p95/max", "TOKENS in/out"), rows, "No jobs.")


def print_output(found: RunOutput) -> None:
    """Into a pipe or a file it goes exactly as it was."""
    for text, stream in ((found.output, sys.stdout), (found.stderr, sys.stderr)):
        stream.flush()
        shown = plain(text.removesuffix("\n")) + "\n" if text and stream.isatty() else text
        stream.buffer.write(shown.encode())
        stream.flush()


def run_table(rows: Sequence[RunReport | SkipReport], tz: str, empty: str) -> None:
    headings = ("RUN", "JOB", "STATUS", f"WHEN ({tz})", "TOOK", "SILENT", "SOURCE", "DELIVERY", "DETAIL")
    table(headings, [_run_row(row, tz) if isinstance(row, RunReport) else _skip_row(row, tz) for row in rows], empty)


def _run_row(run: RunReport, tz: str) -> tuple[object, ...]:
    detail = f"{run.reason}: {run.error}" if run.status == "unknown" else (run.error or "").replace("\n", ": ", 1)
    source = run.source + (f" {run.attempt - 1}" if run.attempt > 1 else "")
    if run.scheduled_for and abs(run.claimed_at - run.scheduled_for).total_seconds() > 60:
        source += f" for {local_time(run.scheduled_for, tz)}"
    times = (local_time(run.claimed_at, tz), duration(run.duration_seconds), duration(run.silent_seconds))
    return (
        run.id[:8],
        run.job_name,
        run.status,
        *times,
        source,
        run.delivery,
        "(late result) " * run.late_result + detail,
    )


def _skip_row(skip: SkipReport, tz: str) -> tuple[object, ...]:
    extent = f": {skip.count} slots, until {local_time(skip.last, tz)}" if skip.count > 1 else ""
    return ("-", skip.job_name, "skipped", local_time(skip.first, tz), "", "", "", "", skip.reason + extent)


def _shown(value: object, tz: str) -> object:
    if isinstance(value, datetime):
        return local_time(value, tz)
    return ", ".join(value) if isinstance(value, tuple) else value


def _spread(spread: "Spread | None") -> str:
    return " / ".join(map(duration, (spread.p50, spread.p95, spread.max))) if spread else ""
