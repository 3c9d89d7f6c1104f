"""The `cron` commands that define jobs."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hermes_es.adapters.library import Library
from hermes_es.api import Connection
from hermes_es.api.doctor import lacks
from hermes_es.api.jobs import JobReport
from hermes_es.cli import options
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import answer, details, print_json, say
from hermes_es.domain.errors import Invalid
from hermes_es.domain.times import SECOND, instant, local, read_duration, show_time
from hermes_es.history.lines import counted

_MOST_CHECKED = 1000


def _seconds(text: str) -> float:
    try:
        seconds = float(text) if (length := read_duration(text)) is None else length / SECOND
    except ValueError:
        seconds = -1
    if seconds < 0:
        raise ValueError("give a number of seconds, or a duration such as 5m")
    return seconds


_JOB_OPTIONS = (
    click.option("--name", help="What to call it. [default: the start of its prompt]"),
    click.option("--command", metavar="SHELL_TEXT", help="Run this with /bin/sh, and no agent."),
    click.option("--skill", "skills", multiple=True, help="Put skills/NAME/SKILL.md before the prompt. Repeatable."),
    click.option("--script", help="Run this file from scripts/ first, and give its output to the agent."),
    click.option("--no-agent/--agent", default=None, help="Take the script's output as the result."),
    click.option("--workdir", help="Where it runs. [default: for a command, the home; for a script, its folder]"),
    click.option(
        "--context-from", multiple=True, metavar="JOB", help="Show the agent that job's latest output. Repeatable."
    ),
    click.option("--model", help="Ask the agent for this model."),
    click.option(
        "--deliver", metavar="TARGETS", help="local, origin, all, PLATFORM or PLATFORM:CHAT, joined by commas."
    ),
    click.option("--failure-deliver", metavar="TARGETS", help="Where alerts go. [default: as --deliver]"),
    click.option("--tz", metavar="ZONE", help="An IANA zone. [default: the `timezone` setting]"),
    click.option("--repeat", type=int, help="Stop after this many slots. 0 is unlimited."),
    click.option("--catch-up", type=click.Choice(["once", "skip", "all"]), help="For missed slots. [default: once]"),
    click.option(
        "--overlap", type=click.Choice(["skip", "queue", "allow"]), help="While it still runs. [default: skip]"
    ),
    click.option("--retries", type=click.IntRange(min=0), help="Try a failed slot again this often. [default: 0]"),
    click.option(
        "--retry-delay", type=_seconds, metavar="SECONDS", help="Before the first retry; it doubles. [default: 60]"
    ),
    click.option(
        "--idle-timeout", type=_seconds, metavar="SECONDS", help="Fail after this much silence. 0 is unlimited."
    ),
    click.option(
        "--max-runtime", type=_seconds, metavar="SECONDS", help="Fail after this long, however busy. 0 is unlimited."
    ),
    options.as_json,
)


def job_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_JOB_OPTIONS):
        function = option(function)
    return function


@click.command(cls=Command)
@click.argument("schedule")
@click.argument("prompt", required=False)
@click.option("--id", help="The job's id. [default: twelve random hex digits]")
@job_options
def create(as_json: bool, **given: Any) -> None:
    """Create a job.

    SCHEDULE is "0 9 * * 1-5", "@daily", "every 2h", "every monday 9am", "weekdays at 9am", "in 30m" or an ISO time.
    """
    if given["schedule"] in ("every", "in"):
        raise click.UsageError('Put the schedule in quotes, such as "every 1h".')
    es = connect(create=True)
    _show(es, "Created", es.jobs.add(**_fields(given)), as_json)


@click.command(cls=Command)
@options.job()
@click.option("--schedule", help="The new schedule. It never makes a past time due.")
@click.option("--prompt", help="The new prompt.")
@click.option("--add-skill", multiple=True, help="Add a skill. Repeatable.")
@click.option("--remove-skill", multiple=True, help="Remove a skill. Repeatable.")
@click.option("--clear-skills", is_flag=True, help="Remove all skills.")
@job_options
def edit(
    job: str, add_skill: tuple[str, ...], remove_skill: tuple[str, ...], clear_skills: bool, as_json: bool, **given: Any
) -> None:
    """Change a job. An empty value clears a field."""
    es, changes = connect(), _fields(given)
    if add_skill or remove_skill or clear_skills:
        skills = changes.get("skills", () if clear_skills else es.jobs.get(job).skills)
        changes["skills"] = [skill for skill in (*skills, *add_skill) if skill not in remove_skill]
    if not changes:
        raise click.UsageError("Say what to change.")
    _show(es, "Updated", es.jobs.edit(job, **changes), as_json)


@click.command(cls=Command)
@options.job(required=False)
@click.option("--all", "everything", is_flag=True, help="Pause the whole scheduler.")
@click.option("--reason", default="", help="A note for the log.")
@options.as_json
def pause(job: str | None, everything: bool, reason: str, as_json: bool) -> None:
    """Pause a job, or all of them. Runs that are going are not stopped."""
    if job := _one_or_all(job, everything):
        paused = connect().jobs.pause(job, reason)
        answer(paused, as_json, f"Paused {_label(paused)}.")
    else:
        connect(create=True).jobs.pause_all(reason)
        answer({"paused": True}, as_json, "Paused the scheduler. `cron resume --all` undoes this.")


@click.command(cls=Command)
@options.job(required=False)
@click.option("--all", "everything", is_flag=True, help="Undo `pause --all`.")
@options.as_json
def resume(job: str | None, everything: bool, as_json: bool) -> None:
    """Resume a job, or the scheduler. The slots that passed meanwhile are recorded as skipped."""
    if job := _one_or_all(job, everything):
        es = connect()
        _show(es, "Resumed", es.jobs.resume(job), as_json)
    else:
        connect().jobs.resume_all()
        answer({"paused": False}, as_json, "Resumed the scheduler. Jobs that were paused one by one stay paused.")


@click.command(cls=Command)
@options.job()
@options.as_json
def remove(job: str, as_json: bool) -> None:
    """Remove a job. Its history stays."""
    removed = connect().jobs.remove(job)
    answer(removed, as_json, f"Removed {_label(removed)}. Its history stays.")


@click.command(cls=Command)
@click.argument("schedule")
@click.option("--tz", metavar="ZONE", help="An IANA zone. [default: the `timezone` setting]")
@click.option("--from", "start", metavar="TIME", help="Start here, and not now.")
@click.option("--count", type=click.IntRange(min=1), default=5, show_default=True, help="How many times.")
@options.as_json
def preview(schedule: str, tz: str | None, start: str | None, count: int, as_json: bool) -> None:
    """Show how a schedule is read, and its next times."""
    read = connect().jobs.preview(schedule, tz=tz, start=start, count=count)
    answer(
        read.times,
        as_json,
        "\n".join([f"Read as {read.reading}.", *(_long(instant(at), read.tz) for at in read.times)]),
    )


@click.command("import", cls=Command)
@click.argument("file", type=click.Path(dir_okay=False, readable=False))
@options.as_json
def import_file(file: str, as_json: bool) -> None:
    """Load a jobs.json, whole or not at all. Loading it again changes nothing."""
    load_file(connect(create=True), file, as_json)


@click.command(cls=Command)
@options.at
@click.option("--json", is_flag=True, expose_value=False, help="It is always JSON.")
def export(at: str | None) -> None:
    """Print all jobs as a jobs.json."""
    print_json(connect().jobs.export(at=at))


def load_file(es: Connection, file: str, as_json: bool = False) -> None:
    counts = es.jobs.load(file)
    answer(counts, as_json, f"Loaded {file}: {', '.join(f'{count} {what}' for what, count in counts.items())}.")
    lacking = (lack for job in es.jobs.list(limit=_MOST_CHECKED) if job.next_run_at for lack in lacks(es.wiring, job))
    for lack, jobs in [] if as_json else Counter(lacking).most_common(10):
        say(f"Note, for {counted(jobs, 'job')} in the store: {lack}.", err=True)


def _fields(given: dict[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in given.items() if value not in (None, ())}
    if fields.get("repeat", 1) <= 0:
        fields["repeat"] = None
    if fields.get("workdir"):
        fields["workdir"] = Library(Path.cwd()).folder(fields["workdir"])
    return fields


def _one_or_all(job: str | None, everything: bool) -> str | None:
    if bool(job) == everything:
        raise click.UsageError("Name a job, or give --all.")
    return job


def _label(job: JobReport) -> str:
    return job.id if job.name == job.id else f"{job.name} ({job.id})"


def _long(at: int, tz: str) -> str:
    return f"{local(at, tz):%a} {show_time(at, tz)}"


def _show(es: Connection, verb: str, job: JobReport, as_json: bool) -> None:
    if as_json:
        print_json(job)
        return
    say(f"{verb} {_label(job)}.")
    times = "\n".join(_long(instant(at), job.tz) for at in es.jobs.upcoming(job.id, 3))
    details([("Read as", job.reading), ("State", job.state if job.state != "scheduled" else ""), ("Next", times)])
    if (job.repeat or 1) > 1 and job.reading.startswith("once"):
        say("Note: it runs only once, whatever --repeat says. Begin the schedule with `every`.", err=True)
    try:
        es.jobs.get(job.name)
    except Invalid as error:  # its name is not its own
        say(f"Note: {error}.", err=True)
    for lack in lacks(es.wiring, job):  # none is a refusal, as the service's environment may differ
        say(f"Note: {lack}.", err=True)
    if job.next_run_at and not es.recovery.services():
        say(
            "Note: no service is running. Jobs fire under `hermes-es serve`, or at each `hermes-es cron tick`.",
            err=True,
        )
