"""The commands that check the store and keep it."""

import sys

import click

from hermes_es.api.upkeep import restore, verify_home
from hermes_es.cli import options
from hermes_es.cli.options import Command, connect, given_home
from hermes_es.cli.render import answer, plain, print_json, progress_bar, say
from hermes_es.domain.errors import Refused
from hermes_es.history.erasure import Erasure
from hermes_es.history.lines import counted


@click.command("verify", cls=Command)
@click.option("--head", metavar="POSITION:HASH", help="A head noted earlier, which the log must still pass through.")
@options.as_json
def verify_command(head: str | None, as_json: bool) -> None:
    """Check the hash chain, the stored text, the transition tables and the views. Exits 1 on a finding."""
    with progress_bar("Verifying") as progress:
        found = verify_home(given_home(), head, progress)
    if as_json:
        print_json(found)
    elif found.ok:
        erased = f" The text of {found.erased} of them was erased on request." if found.erased else ""
        views = "" if found.views_checked else " The views were not checked: the next command rebuilds them."
        say(f"OK: {counted(found.position, 'event')} verified.{erased}{views}\nHead: {found.head}")
    else:
        bad = found.first_bad_position
        say("FAILED." + ("" if bad is None else f" The first bad position is {bad}."))
        for finding in found.findings:
            say(f"{finding.position or '-':>7}  {finding.check}: {finding.problem}")
        if any(finding.check in ("chain", "text") for finding in found.findings):
            say("`rebuild` cannot mend the log itself. Keep a copy of the home, then `hermes-es restore` a backup.")
    sys.exit(0 if found.ok else 1)


@click.command("rebuild", cls=Command)
@options.as_json
def rebuild_command(as_json: bool) -> None:
    """Rebuild every view from the log. A running `serve` goes on working, and nothing is sent again."""
    es = connect()
    with progress_bar("Rebuilding the views") as progress:
        position = es.events.rebuild(progress)
    answer({"position": position}, as_json, f"Rebuilt the views from {counted(position, 'event')}.")


@click.command("forget", cls=Command)
@click.option("--session", metavar="KEY", help="A conversation, with its key and chat address. Its turn is stopped.")
@click.option("--job", help="A job, with its runs' output. It is removed, and a run that is going is cancelled.")
@click.option("--before", metavar="DATE", help='All text from before then that is not in use: 2027-01-01, "90d ago".')
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@options.as_json
def forget_command(
    session: str | None, job: str | None, before: str | None, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Erase users' text from the store for good. The events stay, and `verify` still passes."""
    if sum(given is not None for given in (session, job, before)) != 1:
        raise click.UsageError("Give one of --session, --job and --before.")
    history = connect().history
    if not (yes or dry_run):
        planned = _told("This erases", history.forget(session=session, job=job, before=before, dry_run=True))
        if not sys.stdin.isatty():
            raise Refused(f"{planned}\nIt cannot be undone, so nothing was erased without --yes")
        click.confirm(f"{plain(planned)}\nIt cannot be undone. Go on?", abort=True, err=True)
    with progress_bar("Erasing") as progress:
        erasure = history.forget(session=session, job=job, before=before, dry_run=dry_run, progress=progress)
    answer(erasure, as_json, _told("This would erase" if dry_run else "Erased", erasure))


@click.command("backup", cls=Command)
@click.argument("file", type=click.Path(dir_okay=False, readable=False))
@click.option("--replace", is_flag=True, help="Overwrite FILE if it is there.")
@options.as_json
def backup_command(file: str, replace: bool, as_json: bool) -> None:
    """Copy the log to FILE, as it is at one instant. A running `serve` goes on working."""
    history = connect().history
    with progress_bar("Backing up") as progress:
        made = history.backup(file, replace=replace, progress=progress)
    answer(made, as_json, f"Backed up {counted(made.position, 'event')} to {made.path}.\nHead: {made.head}")


@click.command("restore", cls=Command)
@click.argument("file", type=click.Path(dir_okay=False))
@click.option("--replace", is_flag=True, help="Replace a store that has events. A copy of it is kept in the home.")
@options.as_json
def restore_command(file: str, replace: bool, as_json: bool) -> None:
    """Verify a backup and put it back. Nothing that may have been done since it was made is done again."""
    with progress_bar("Restoring") as progress:
        done = restore(file, given_home(), replace=replace, actor="cli", progress=progress)
    notes = {
        "Slots skipped (`cron backfill` runs them)": done.skipped_slots,
        "Open runs marked unknown": done.unknown_runs,
        "Messages that will not be answered": done.unanswered_messages,
        "Deliveries held (`outbox release --all` sends them)": done.held_deliveries,
        "The store that was replaced is in": done.replaced,
    }
    lines = [f"{what}: {value}" for what, value in notes.items() if value]
    lines += ["Whatever was forgotten since the backup was made is back: `forget` it again."] if done.replaced else []
    answer(done, as_json, "\n".join([f"Restored {counted(done.position, 'event')}.", *lines]))


def _told(verb: str, erasure: Erasure) -> str:
    kept = "".join(f"\nKept: {what}." for what in erasure.kept)
    return f"{verb} the text of {counted(erasure.texts, 'event')}, for {erasure.subject}.{kept}"
