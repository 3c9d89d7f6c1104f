"""`hermes-es export`."""

import sys
from pathlib import Path
from typing import Any

import click

from hermes_es.cli import options
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import answer, print_json, progress_bar
from hermes_es.history.formats import WRITERS
from hermes_es.history.lines import counted
from hermes_es.history.tables import TABLES, json_schemas


@click.command("export", cls=Command)
@click.option("--format", type=click.Choice(list(WRITERS)), help="[default: by the ending of --out, else ndjson]")
@click.option("--out", default="-", metavar="PATH", help="A file; with --cursor, a folder. [default: standard output]")
@click.option("--table", type=click.Choice(list(TABLES)), default="events", show_default=True)
@click.option("--text", is_flag=True, help="Include users' text: messages, prompts, output, names and keys.")
@click.option("--cursor", metavar="NAME", help="Add only what is new since the last export under this name.")
@click.option("--schemas", is_flag=True, help="Print the JSON Schema of each type of event, and export nothing.")
@options.filters()
@options.at
@options.as_json
def export_command(format: str | None, out: str, schemas: bool, as_json: bool, **wanted: Any) -> None:
    """Write the events, or a flat table of runs or turns, for other tools."""
    if schemas:
        print_json(json_schemas())
        return
    ending = Path(out).suffix.removeprefix(".").lower()
    format = format or (ending if ending in WRITERS else "ndjson")
    if out == "-" and (as_json or wanted["cursor"] is not None or (format == "parquet" and sys.stdout.isatty())):
        raise click.UsageError("Give --out PATH with --json, --cursor or Parquet.")
    history = connect().history
    with progress_bar("Exporting") as progress:
        made = history.export(sys.stdout.buffer if out == "-" else out, format, progress=progress, **wanted)
    if out != "-":
        written = f"Wrote {counted(made.rows, 'row')} to {made.path}" if made.path else "Nothing is new"
        answer(made, as_json, f"{written}, up to position {made.position}.")
