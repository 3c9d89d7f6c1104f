"""The commands that make jobs run: `cron run`, `tick`, `backfill`, `cancel`, and `exec`."""

import shlex
import sys
from typing import Any

import click

from hermes_es.api import Connection
from hermes_es.cli import options
from hermes_es.cli.cron_reports import print_output, run_table
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import answer, duration, print_json, say

_accept_hooks = click.option("--accept-hooks", is_flag=True, hidden=True, expose_value=False)  # Hermes takes it


def work_here(name: str, es: Connection, *args: Any) -> Any:
    """Run one of `api.working`'s functions. The runtime is loaded only by commands that get this far."""
    import asyncio

    from hermes_es.api import working

    return asyncio.run(getattr(working, name)(es.wiring, *args))


@click.command(cls=Command)
@options.job()
@click.option("--wait", is_flag=True, help="Wait for a run that `serve` does, and print its output.")
@_accept_hooks
@options.as_json
def run(job: str, wait: bool, as_json: bool) -> None:
    """Run a job now. A live `serve` does it; with none, this command does. It takes no slot and unpauses nothing."""
    es = connect()
    if handed := es.runs.trigger(job):
        if not wait:
            answer(handed, as_json, f"Run {handed.id} of {handed.job_name} was handed to the service.")
            return
        while (ended := es.runs.wait(handed.id, timeout=2)).finished_at is None:
            es.recovery.sweep()  # the service may die meanwhile
    else:
        ended = es.runs.get(work_here("run_job", es, job))
    if as_json:
        print_json(ended)
    else:
        print_output(es.runs.output(ended.id))
        took = f" in {duration(ended.duration_seconds)}" if ended.duration_seconds else ""
        cause = f": {ended.error.splitlines()[0]}" if ended.error else "."
        say(f"Run {ended.id} of {ended.job_name} {ended.status}{took}{cause}", err=ended.status != "completed")
    sys.exit(ended.status != "completed")


@click.command(cls=Command)
@_accept_hooks
@options.as_json
def tick(as_json: bool) -> None:
    """Sweep, fire what is due, and wait for it. How the runs end does not change the exit code."""
    es = connect(create=True)
    _print_runs(es, work_here("tick", es), as_json, "Nothing was due.")


@click.command(cls=Command)
@options.job()
@click.option("--from", "first", required=True, metavar="TIME", help="The first slot is at or after this.")
@click.option("--to", "last", required=True, metavar="TIME", help="The last slot is at or before this.")
@options.as_json
def backfill(job: str, first: str, last: str, as_json: bool) -> None:
    """Run the past slots in a range that have no run. A live `serve` does it; with none, this command does."""
    es = connect()
    slots = es.jobs.backfill(job, first, last)
    if slots and not es.recovery.services():
        ran = work_here("tick", es, job)
        if not as_json:
            _print_runs(es, ran, False, "Nothing could run yet.")
    owed = es.jobs.get(job).owed
    answer(
        slots,
        as_json,
        f"Slots without a run in that range: {len(slots)}." + (f" Still waiting to run: {owed}." if owed else ""),
    )


@click.command(cls=Command)
@click.argument("run")
@options.as_json
def cancel(run: str, as_json: bool) -> None:
    """Stop a run. It ends as failed, and is not retried."""
    es = connect()
    cancelled = es.runs.cancel(run)
    es.recovery.sweep()
    answer(cancelled, as_json, f"Cancelled run {cancelled.id} of {cancelled.job_name}.")


@click.command("exec", cls=Command)
@options.job()
@click.argument("command", nargs=-1, required=True)
def exec_command(job: str, command: tuple[str, ...]) -> None:
    """Run and record a command that crontab or systemd starts: exec JOB -- COMMAND...

    The job is made if need be. Input, output and the exit code are passed on.
    """
    es = connect(create=True)
    ended = es.runs.get(work_here("run_command", es, job, command, shlex.join(command)))
    if ended.exit_code is None:
        sys.exit(f"Error: run {ended.id} {ended.status}: {ended.error}")
    sys.exit(ended.exit_code if ended.exit_code >= 0 else 128 - ended.exit_code)


def _print_runs(es: Connection, ids: list[str], as_json: bool, empty: str) -> None:
    runs = [es.runs.get(id) for id in reversed(ids)]
    print_json(runs) if as_json else run_table(runs, es.wiring.settings.tz, empty)
