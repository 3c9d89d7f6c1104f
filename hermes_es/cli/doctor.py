"""`hermes-es doctor`."""

import sys

import click

from hermes_es.api.doctor import Check, examine
from hermes_es.cli import options
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import print_json, say
from hermes_es.domain.errors import HermesError, Invalid

_MOST_SHOWN = 10


@click.command("doctor", cls=Command)
@options.as_json
def doctor_command(as_json: bool) -> None:
    """Look for the usual misconfigurations. Exits 1 if it finds any."""
    try:
        checks = examine(connect())
    except HermesError as error:
        checks = [Check(name="settings" if isinstance(error, Invalid) else "store", findings=[str(error)])]
    if as_json:
        print_json(checks)
    else:
        for check in checks:
            say(f"{'PROBLEM' if check.findings else 'ok':8} {check.name}")
            for finding in check.findings[:_MOST_SHOWN]:
                say(f"         {finding}")
            if len(check.findings) > _MOST_SHOWN:
                say(f"         ... and {len(check.findings) - _MOST_SHOWN} more.")
    sys.exit(any(check.findings for check in checks))
