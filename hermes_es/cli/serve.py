"""`hermes-es serve`."""

import asyncio
import logging
import os
import sys

import click

from hermes_es.cli.cron_jobs import load_file
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import say
from hermes_es.domain.errors import Invalid


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")


@click.command("serve", cls=Command)
@click.option("--jobs", "jobs_file", type=click.Path(dir_okay=False, readable=False), help="Load this jobs.json first.")
@click.option("--port", type=click.IntRange(0, 65535), help="0 takes any free one. [default: http.port, 8643]")
@click.option("--exit-when-idle", is_flag=True, help="Stop when there is nothing to do, for Chronos to start it again.")
def serve_command(jobs_file: str | None, port: int | None, exit_when_idle: bool) -> None:
    """Run the scheduler, the gateway, the HTTP API and the console.

    SIGTERM and Ctrl-C drain and stop; a second one stops at once. SIGUSR1 drains and restarts.
    """
    from hermes_es.http.server import serve

    log_to_stderr()
    es = connect("serve", create=True)
    if jobs_file:
        try:
            load_file(es, jobs_file)
        except Invalid as error:
            if not es.jobs.list(limit=1):
                raise
            say(f"Error: {error}\nThe file was not applied. The jobs that are stored keep running.", err=True)
    if asyncio.run(serve(es.wiring, port, say, exit_when_idle=exit_when_idle)):
        es.close()
        os.execv(sys.executable, sys.orig_argv)
