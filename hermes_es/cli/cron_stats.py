"""`cron stats`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
