"""`cron stats`."""

from typing import TYPE_CHECKING

import click

from hermes_es.cli import options
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import duration, print_json, table

if TYPE_CHECKING:
    from hermes_es.history.stats import Spread

_HEADINGS = (
    "JOB",
    "RUNS",
    "SUCCESS",
    "FAILED",
    "UNKNOWN",
    "SKIPPED",
    "TOOK p50/p95/max",
    "LATE p50/p95/max",
    "TOKENS in/out",
)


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
    table(_HEADINGS, rows, "No jobs.")


def _spread(spread: "Spread | None") -> str:
    return " / ".join(map(duration, (spread.p50, spread.p95, spread.max))) if spread else ""
