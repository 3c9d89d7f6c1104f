"""Writes the pages in this folder from the code: python docs/reference/generate.py. A test holds them current."""

import ast
import inspect
import json
import re
from itertools import pairwise
from pathlib import Path
from typing import get_args, get_origin

import click
from pydantic import BaseModel

from hermes_es.api.calls import Calls
from hermes_es.api.connection import Api
from hermes_es.cli import root
from hermes_es.domain.machine import NEW
from hermes_es.history.tables import json_schemas
from hermes_es.settings import Settings
from projections import VIEWS

NOTE = "<!-- Written by generate.py. Change the code, and run that. -->"


def cell(text):
    return " ".join(str(text or "").split()).replace("|", "\\|")


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def own_doc(thing):
    return inspect.cleandoc(vars(thing).get("__doc__") or "")


def field_docs(model):
    """The string that follows each field in the source."""
    docs = {}
    for kind in reversed([kind for kind in model.__mro__ if kind.__module__.startswith("hermes_es")]):
        for field, after in pairwise(ast.parse(inspect.getsource(kind)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                docs[field.target.id] = after.value.value
    return docs


def commands():
    def sections(command, context):
        if command is not root:
            usage = " ".join([context.command_path, *command.collect_usage_pieces(context)[1:]])
            yield f"## `{usage}`\n\n{inspect.cleandoc(command.help).replace(chr(8) + chr(10), '')}"
            options = [param.get_help_record(context) for param in command.params if param.name != "home"]
            if rows := [(f"`{name}`", text) for name, text in filter(None, options)]:
                yield table(["Option", "Meaning"], rows)
        for name in command.list_commands(context) if isinstance(command, click.Group) else ():
            inner = command.get_command(context, name)
            yield from sections(inner, click.Context(inner, context, name))

    yield "# Commands"
    yield inspect.cleandoc(root.help).partition("\n\n")[2]
    yield (
        "Each takes `--home`; without it the data lives in `HERMES_ES_HOME`, else `~/.hermes-es`. `add`, `rm`, "
        "`delete`, `history` and `ls` are aliases. For completion, put this in `~/.bashrc` (zsh and fish likewise):"
    )
    yield '```sh\neval "$(_HERMES_ES_COMPLETE=bash_source hermes-es)"\n```'
    yield from sections(root, click.Context(root, info_name="hermes-es"))


def settings():
    def rows(model, prefix):
        docs = field_docs(model)
        for name, field in model.model_fields.items():
            many = get_origin(field.annotation) is dict
            inner = get_args(field.annotation)[1] if many else field.annotation
            if inspect.isclass(inner) and issubclass(inner, BaseModel):
                if many:
                    yield f"`{prefix}{name}.NAME`", "", docs.get(name) or own_doc(inner)
                yield from rows(inner, f"{prefix}{name}.{'NAME.' * many}")
            else:
                default = None if field.is_required() else field.get_default(call_default_factory=True)
                shown = (
                    "required"
                    if field.is_required()
                    else ""
                    if default in (None, "", (), {})
                    else f"`{json.dumps(default)}`"
                )
                yield f"`{prefix}{name}`", shown, docs.get(name)

    def table_of(row):
        return row[0].partition(".")[0] if "." in row[0] else ""

    yield "# Settings"
    yield (
        "They come from `config.toml` in the home, overridden by `HERMES_ES_<TABLE>__<KEY>`, in which a list is "
        "written as JSON. An unknown key is an error that names it. `serve` reads them at start, and on SIGUSR1."
    )
    yield (
        "Hermes's `HERMES_CRON_TIMEOUT`, `HERMES_CRON_SCRIPT_TIMEOUT`, `HERMES_CRON_MAX_PARALLEL`, `HERMES_TIMEZONE`, "
        "`TELEGRAM_BOT_TOKEN`, `DISCORD_BOT_TOKEN` and `<PLATFORM>_HOME_CHANNEL` are read too, and win over the file."
    )
    yield table(["Key", "Default", "Meaning"], sorted(rows(Settings, ""), key=table_of))


def diagram(machine):
    """Events that leave the status as it is are only in the table below."""
    yield "```mermaid\nstateDiagram-v2"
    for status, row in machine.transitions.items():
        for target in dict.fromkeys(row.values()):
            topics = ", ".join(kind.topic for kind, to in row.items() if to == target)
            if target != status:
                yield f"    {'[*]' if status == NEW else status} --> {target}: {topics}"
    yield "```"


def events():
    yield "# Events"
    yield (
        "Drawn from the transition tables. Fields in *italics* are kept [beside the log](../format.md), and can be "
        "erased. Times are microseconds since 1970 UTC, and lengths of time microseconds. The JSON Schemas are in "
        "[events.schema.json](events.schema.json)."
    )
    for machine in (view.machine for view in VIEWS if view.machine):
        yield f"## {machine.name.capitalize()}"
        yield "\n".join(diagram(machine))
        rows = [
            (
                f"`{kind.topic}`",
                ", ".join(status for status, row in machine.transitions.items() if kind in row),
                ", ".join(f"*{name}*" if name in kind.private else name for name in kind.model_fields),
                own_doc(kind),
            )
            for kind in machine.events
        ]
        yield table(["Event", "Allowed in", "Data", "Note"], rows)


def python():
    def call(group, name, method):
        signature = inspect.signature(method)
        kept = [
            one.replace(annotation=one.empty)
            for one in signature.parameters.values()
            if one.name not in ("self", "tx", "db")
        ]
        returns = signature.return_annotation
        if name == "wait":
            kept, returns = [*kept, inspect.Parameter("timeout", kept[0].kind, default=None)], get_args(returns)[0]
        results.update(dict.fromkeys(kind for kind in (returns, *get_args(returns)) if hasattr(kind, "model_fields")))
        shown = re.sub(r"(\w+\.)+|'", "", inspect.formatannotation(returns))
        return f"`es.{group}.{name}{inspect.Signature(kept)}`", f"`{shown}`", inspect.getdoc(method)

    results = {}
    yield "# Python"
    yield (
        '`hermes_es.connect(home=None, actor="python")` gives a connection that blocks, and that threads can share. '
        "`hermes_es.connect_async` has the same calls, awaited. Both are context managers. A call returns once its "
        "commit is on disk. `at` is a position, a `datetime` or a time as typed. See [embedding](../embedding.md)."
    )
    yield (
        "Errors are `HermesError`s: `StoreError`, and `Refused` with its kinds `NotFound`, `QueueFull`, `Invalid` and "
        "`TooLarge`. After a `Refused`, nothing was written."
    )
    for group, calls in vars(Api(None, None)).items():
        if isinstance(calls, Calls):
            methods = [
                (name, one) for name, one in vars(type(calls)).items() if inspect.isfunction(one) and name[0] != "_"
            ]
            yield f"## `es.{group}`\n\n{own_doc(type(calls))}".strip()
            yield table(["Call", "Returns", "Note"], [call(group, *method) for method in methods])
    yield "## Results\n\nThey are pydantic models. `--json` and the HTTP API give the same fields, in UTC."
    yield table(["Result", "Fields"], [(f"`{kind.__name__}`", ", ".join(kind.model_fields)) for kind in results])


def pages():
    written = {
        f"{page.__name__}.md": "\n\n".join([NOTE, *page()]) + "\n" for page in (commands, settings, events, python)
    }
    return {**written, "events.schema.json": json.dumps(json_schemas(), indent=1) + "\n"}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text)
