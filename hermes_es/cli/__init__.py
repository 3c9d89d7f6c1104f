"""The command line. Each command's module is loaded only when it is called."""

import gc
import os
import sys

import click

from hermes_es.cli.options import Group

_MODULES = {
    "serve": "serve",
    "cron": "cron",
    "running": "exec",
    "chat": "send chat",
    "sessions": "session queue recovery",
    "outbox": "outbox",
    "history": "log why diff whatif",
    "upkeep": "verify rebuild forget backup restore",
    "export": "export",
    "simulate": "repro simulate",
    "hermes": "import",
    "chronos": "chronos",
    "demo": "demo",
    "doctor": "doctor",
}


@click.group(
    "hermes-es",
    cls=Group,
    modules=_MODULES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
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
