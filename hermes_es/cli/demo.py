"""`hermes-es demo`."""

import sys
import time
from pathlib import Path

import click

from hermes_es.cli.render import say


@click.command("demo")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: any free one]")
@click.option("--open/--no-open", "opens", default=None, help="Open a browser. [default: on a terminal]")
def demo_command(port: int, opens: bool | None) -> None:
    """Open the console on a simulated week.

    The history is made up, in a temporary home that is deleted afterwards. No command is run and nothing is sent.
    """
    import asyncio  # `--help` loads this module, and needs none of these
    import tempfile
    from contextlib import closing

    from hermes_es.http.server import serve
    from hermes_es.http.tokens import own_token
    from hermes_es.settings import Settings
    from hermes_es.testing.demo import harmless, write_week

    def announce(line: str) -> None:
        """`serve` keeps its token out of logs. This one guards only made-up data, so it is always shown."""
        if line.startswith("Console: "):
            link = f"{line.split()[1].partition('?')[0]}?token={own_token(home)}"
            say(f"Console: {link}\nCtrl-C ends the demo.")
            if sys.stdout.isatty() if opens is None else opens:
                asyncio.get_running_loop().run_in_executor(None, click.launch, link)

    with tempfile.TemporaryDirectory(prefix="hermes-es-demo-") as folder:
        home = Path(folder)
        say("Simulating a week. All of it is made up: no command is run and nothing is sent.")
        wiring = harmless(home, write_week(home, time.time_ns() // 1000, Settings.model_construct().tz))
        with closing(wiring.store):
            asyncio.run(serve(wiring, port, announce))
