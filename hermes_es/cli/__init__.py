"""The command line. Each command's module is loaded only when it is called."""

import gc
import os
import sys
from importlib import import_module

import click

from hermes_es.cli.options import Group

COMMANDS = {
    "serve": "serve",
    "cron": "cron",
    "exec": "running",
    "send": "chat",
    "chat": "chat",
    "session": "sessions",
    "queue": "sessions",
    "recovery": "sessions",
    "outbox": "outbox",
    **dict.fromkeys(("log", "why", "diff", "whatif", "verify", "rebuild"), "history"),
    **dict.fromkeys(("forget", "backup", "restore"), "upkeep"),
    "export": "export",
    "repro": "simulate",
    "simulate": "simulate",
    "import": "hermes",
    "chronos": "chronos",
    "demo": "demo",
    "doctor": "doctor",
}
"""The module in which each command lives, as `<name>_command`."""


class Root(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        gc.disable()  # what imports make lives for ever, and searching it for garbage is a tenth of a short command
        try:
            module = import_module(f"hermes_es.cli.{COMMANDS[cmd_name]}")
        finally:
            gc.freeze()
            gc.enable()
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group("hermes-es", cls=Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="hermes-es")
def root() -> None:
    """An event-sourced scheduler and chat gateway for AI agents.

    Commands work on the store directly, whether or not `serve` is up. They exit with 0 on success, 1 on a refusal,
    a failure or a finding, and 2 on bad usage.
    """


def main() -> None:
    try:
        try:
            root(prog_name="hermes-es")
        finally:
            sys.stdout.flush()
            gc.freeze()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        sys.exit(1)
    except Exception as error:
        from hermes_es.cli.render import plain
        from hermes_es.domain.errors import HermesError

        if not isinstance(error, HermesError | OSError | UnicodeError):
            raise
        sys.exit(f"Error: {plain(str(error))}")
