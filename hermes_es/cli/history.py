"""The commands that read the log."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from hermes_es.api import Connection
from hermes_es.cli import options
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import answer, local_time, plain, print_json, progress_bar, say, table
from hermes_es.domain.times import show_duration
from hermes_es.history.lines import counted, from_difference, quote
from hermes_es.history.reports import EventReport

if TYPE_CHECKING:
    from hermes_es.history.diff import Change


@click.command("log", cls=Command)
@options.filters()
@click.option(
    "--limit", "-n", type=click.IntRange(min=0), help="Only the last so many; with --after, the next so many."
)
@click.option("--reverse", "-r", is_flag=True, help="Newest first.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they come.")
@options.at
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def log_command(limit: int | None, reverse: bool, follow: bool, as_json: bool, **wanted: Any) -> None:
    """Print the events, oldest first."""
    if follow and reverse:
        raise click.UsageError("--follow prints the oldest first, so it does not go with --reverse.")
    es = connect()
    events: Iterable[EventReport]
    if follow:
        events = es.events.follow(last=limit, **wanted)
    elif not reverse and wanted["after"] is None:
        events = es.events.each(last=limit, **wanted)
    else:
        events = es.events.each(newest_first=reverse, limit=limit, **wanted)
    with suppress(*[KeyboardInterrupt] * follow):
        for event in events:
            line = event.model_dump_json() if as_json else _line(event, es.wiring.settings.tz)
            sys.stdout.buffer.write(line.encode() + b"\n")
            if follow:
                sys.stdout.buffer.flush()


@click.command("why", cls=Command)
@click.argument("id", shell_complete=options.complete_job)
@click.option("--slot", metavar="TIME", help='What became of a job\'s slot: "03:00", "yesterday 03:00".')
@options.at
@options.as_json
def why_command(id: str, slot: str | None, at: str | None, as_json: bool) -> None:
    """Explain a run, a job, a session or a message, with the recorded evidence."""
    es = connect()
    found, tz = es.history.why(id, slot=slot, at=at), es.wiring.settings.tz
    steps = [f"{step.position:>7}  {local_time(step.at, tz)}  {step.text}" for step in found.steps]
    answer(found, as_json, "\n".join([found.answer, "", *steps]))


@click.command("diff", cls=Command)
@click.argument("a")
@click.argument("b", required=False)
@click.option("--step", is_flag=True, help="Show each event after A up to B, with what it alone changed.")
@options.limit(1000)
@options.as_json
def diff_command(a: str, b: str | None, step: bool, limit: int, as_json: bool) -> None:
    """Show what changed in all views from A to B. Each is a position or a time; B is now unless given."""
    es = connect()
    tz = es.wiring.settings.tz
    if step:
        first, last = sorted(_exactly(es, point) for point in (a, b))
        steps = [es.history.step(position) for position in range(first + 1, min(last, first + limit) + 1)]
        result: object = steps
        lines = [line for one in steps for line in (_line(one.event, tz), *_changes(one.changes, tz, " " * 9))]
        lines, truncated = lines or ["No event lies between them."], last - first > limit
    else:
        result = found = es.history.diff(a, b, limit=limit)
        lines = [f"From position {found.a} to {found.b}:", *(_changes(found.changes, tz, "") or ["Nothing changed."])]
        truncated = found.truncated
    answer(result, as_json, "\n".join(lines))
    if truncated:
        _say_cut(limit)


@click.command("whatif", cls=Command)
@click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="Such as liveness.floor_seconds=3600.")
@click.option("--rule", type=click.Choice(["silence", "age"]), help="What a live owner's claim is judged by.")
@options.filters("job", "session", "since")
@options.limit(1000)
@options.at
@options.as_json
def whatif_command(changes: tuple[str, ...], rule: str | None, as_json: bool, **wanted: Any) -> None:
    """Decide recorded history again under other settings, and list the verdicts that would differ.

    It takes liveness.floor_seconds, liveness.inactivity_seconds, liveness.script_seconds, session_reset.*, timezone
    and recovery.max_restarts. With no --set and no --rule, it tries the present settings. It writes nothing.
    """
    if not all("=" in change for change in changes):
        raise click.UsageError("Give --set KEY=VALUE.")
    es = connect()
    settings = {key.strip(): value.strip() for key, _, value in (change.partition("=") for change in changes)}
    with progress_bar("Replaying") as progress:
        found = es.history.whatif(settings, rule=rule or "silence", progress=progress, **wanted)
    if as_json:
        print_json(found)
        return
    tz = es.wiring.settings.tz
    rows = [(d.position, d.subject, d.recorded, d.would_be, local_time(d.at, tz), d.because) for d in found.divergences]
    empty = f"No verdict would differ, in {counted(found.events, 'event')}."
    empty += "" if changes or rule else " That is under the present settings; try others with --set or --rule."
    table(("POSITION", "SUBJECT", "RECORDED", "WOULD BE", f"AT ({tz})", "BECAUSE"), rows, empty)
    if found.truncated:
        _say_cut(len(rows))


def _exactly(es: Connection, point: str | None) -> int:
    """As `head`, but a position in the middle of a command stands."""
    if point and point.isdecimal() and len(point) < 100:
        return min(int(point), es.events.head())
    return es.events.head(at=point)


def _say_cut(limit: int) -> None:
    say(f"Only the first {limit} are shown. Raise --limit for more.", err=True)


def _line(event: EventReport, tz: str) -> str:
    place = f"{event.position:>7}  {local_time(event.at, tz)}"
    return plain(f"{place}  {event.actor:<6}  {event.type:<18}  {event.subject} {event.summary}").replace("\n", " ")


def _changes(changes: Sequence["Change"], tz: str, indent: str) -> list[str]:
    def show(name: str, value: object) -> str:
        if name in ("bound", "schedule.every") and isinstance(value, int):
            return show_duration(value)
        return local_time(value, tz) if isinstance(value, datetime) else quote(value)

    lines = []
    for change in changes:
        sign = {"added": "+", "removed": "-"}.get(change.change, "~")
        lines.append(f"{indent}{sign} {change.subject}")
        for name, (old, new) in change.fields.items():
            values = from_difference(old, new) if sign == "~" else [new if sign == "+" else old]
            lines.append(f"{indent}    {name}: {' → '.join(show(name, value) for value in values)}")
    return lines
