"""`import hermes`."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hermes_es.cli import options
from hermes_es.cli.options import Group, connect, given_home
from hermes_es.cli.render import print_json, progress_bar, say
from hermes_es.domain.errors import HermesError
from hermes_es.history.lines import counted
from hermes_es.home import find_home

if TYPE_CHECKING:
    from hermes_es.api.mirror import ImportReport, LeftOut, Mirror

_POLL_SECONDS = 1
_CORE_SHARE = 0.1
"""A pass over a large home is followed by a longer pause, so that following uses no more than this."""


@click.group("import", cls=Group)
def import_command() -> None:
    """Bring in the state of another program."""


@import_command.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--activate", is_flag=True, help="Take the jobs and sessions over. Stop Hermes first.")
@click.option("--follow", is_flag=True, help="Keep mirroring until Ctrl-C. With --json, each change is one line.")
@options.as_json
def hermes(folder: Path, activate: bool, follow: bool, as_json: bool) -> None:
    """Import a Hermes Agent home, such as ~/.hermes: jobs, scripts, skills, runs, sessions and reset settings.

    Hermes's files are only read, and Hermes may be running. Nothing that is imported fires or resumes until --activate.
    Importing again adds only what is new.
    """
    from hermes_es.api.mirror import Mirror, check_folders  # it brings yaml, which `--help` does not need

    check_folders(folder.expanduser(), find_home(given_home()))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary copies are removed
    with Mirror(connect("import", create=True), folder) as mirror:
        with progress_bar("Importing") as progress:
            report = mirror.sync(activate=activate, progress=progress)
        if follow:
            with suppress(KeyboardInterrupt):
                _follow(mirror, report, as_json)
        elif as_json:
            print_json(report)
        else:
            _show(report, set())
            if not activate:
                say("\nNothing fires or resumes here until you stop Hermes and run this again with --activate.")


def _follow(mirror: "Mirror", report: "ImportReport", as_json: bool) -> None:
    told: set[LeftOut] = set()
    _tell(report, told, as_json)
    say("Following Hermes. Ctrl-C stops.", err=True)
    problem, began = "", time.process_time()
    while True:
        time.sleep(max(_POLL_SECONDS, (time.process_time() - began) / _CORE_SHARE))
        began = time.process_time()
        try:
            if mirror.is_behind:
                report = mirror.sync().model_copy(update={"warnings": []})
                if report.events or report.files or report.settings or not told.issuperset(report.not_carried_over):
                    _tell(report, told, as_json)
            problem = ""
        except (HermesError, OSError) as error:  # a file that is being edited, say
            if str(error) != problem:
                say(f"Error: {error}. Trying again.", err=True)
            problem = str(error)


def _tell(report: "ImportReport", told: set["LeftOut"], as_json: bool) -> None:
    if as_json:
        sys.stdout.buffer.write(report.model_dump_json().encode() + b"\n")
        sys.stdout.flush()
    else:
        _show(report, told)
    told.update(report.not_carried_over)


def _show(report: "ImportReport", told: set["LeftOut"]) -> None:
    imported = _counted(job=report.jobs, run=report.runs, session=report.sessions, file=report.files)
    imported += [f"[{name}] into config.toml" for name in report.settings]
    say(f"Imported {', '.join(imported)}." if imported else "Nothing new to import.")
    for sentence, things in {
        "Activated {}.": _counted(job=report.activated_jobs, session=report.activated_sessions),
        "Closed {} without an end as unknown.": _counted(run=report.closed_runs),
        "Holding {} that Hermes still owed; see `hermes-es outbox`.": _counted(message=report.held_replies),
    }.items():
        if things:
            say(sentence.format(" and ".join(things)))
    if fresh := [item for item in report.not_carried_over if item not in told]:
        say("\nNot carried over:" + "".join(f"\n  {item.what}: {item.why}" for item in fresh))
    for warning in report.warnings:
        say(f"Warning: {warning}", err=True)


def _counted(**counts: int) -> list[str]:
    return [counted(count, noun) for noun, count in counts.items() if count]
