"""`hermes-es cron`: the group, and `cron list`."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from hermes_es.cli import options
from hermes_es.cli.glance import Line, glance, note_checked
from hermes_es.cli.options import connect, given_home
from hermes_es.cli.render import local_time, print_json, say, table
from hermes_es.home import find_home

if TYPE_CHECKING:
    from hermes_es.api.jobs import JobReport

_HIDDEN = ("paused", "completed")
_MODULES = {
    "cron_jobs": "create edit pause resume remove preview import export",
    "cron_reports": "show runs skips output status stats",
    "running": "run tick backfill cancel",
}


@click.group("cron", cls=options.Group, modules=_MODULES, invoke_without_command=True)
@options.at
@options.as_json
@click.pass_context
def cron_command(ctx: click.Context, at: str | None, as_json: bool) -> None:
    """Scheduled jobs and their runs. With no command, it lists the jobs."""
    if options.stands_alone(ctx):
        ctx.invoke(list_jobs, at=at, as_json=as_json)


@cron_command.command("list")
@click.option("--all", "everything", is_flag=True, help="Include paused and completed jobs.")
@click.option("--removed", is_flag=True, help="Include those, and removed jobs too.")
@options.at
@options.as_json
def list_jobs(everything: bool, removed: bool, at: str | None, as_json: bool) -> None:
    """List jobs."""
    jobs, tz = (not (removed or as_json) and at is None and glance(find_home(given_home()))) or _read(removed, at)
    shown = [job for job in jobs if everything or removed or job.state not in _HIDDEN]
    if as_json:
        print_json(shown)
        return
    empty = "No active jobs." if jobs else 'No jobs. Try: hermes-es cron create "every 1h" --command date'
    headings = ("ID", "NAME", "SCHEDULE", "STATE", f"NEXT RUN ({tz})", "LAST", "DELIVER")
    table(headings, [_row(job, tz) for job in shown], empty)
    if len(shown) < len(jobs):
        hidden = Counter(job.state for job in jobs if job.state in _HIDDEN)
        say(f"Not shown: {', '.join(f'{count} {state}' for state, count in hidden.items())}. Add --all.")


def _read(removed: bool, at: str | None) -> "tuple[Sequence[JobReport | Line], str]":
    es = connect()
    settings, jobs = es.wiring.settings, es.jobs.list(removed=removed, at=at)
    if not settings.store:
        note_checked(es.wiring.home, settings.tz, settings.scheduler.overdue_seconds)
    return jobs, settings.tz


def _row(job: "JobReport | Line", tz: str) -> tuple[object, ...]:
    schedule = job.schedule + (f" ({job.tz})" if job.tz != tz else "")
    schedule += f", {job.fired}/{job.repeat}" if job.repeat and job.repeat > 1 else ""
    state, targets = "OVERDUE" if job.overdue else job.state, ",".join(to for to in job.deliver if to != "local")
    return job.id, job.name, schedule, state, local_time(job.next_run_at, tz), job.last_status, targets
