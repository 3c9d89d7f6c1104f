"""`hermes-es chronos`."""

import click

from hermes_es.cli import options
from hermes_es.cli.options import Group, connect
from hermes_es.cli.render import answer, local_time, print_json, say, table
from hermes_es.domain.errors import Invalid
from hermes_es.domain.times import utc


@click.group("chronos", cls=Group)
def chronos_command() -> None:
    """Have an outside timer fire the jobs, so that `serve` need not be up between them."""


@chronos_command.command("serve")
@click.option("--port", type=click.IntRange(0, 65535), help="0 takes any free one. [default: chronos.timer.port, 8644]")
def serve(port: int | None) -> None:
    """Be the timer for the agents in [chronos.timer.agents]."""
    import asyncio

    from hermes_es.cli.serve import log_to_stderr
    from hermes_es.http.chronos.timer import serve

    log_to_stderr()
    asyncio.run(serve(connect("timer", create=True).wiring, port, say))


@chronos_command.command("list")
@options.at
@options.as_json
def list_timers(at: str | None, as_json: bool) -> None:
    """The timers that are armed in this home's `chronos serve`."""
    from projections import timers

    wiring = connect().wiring
    with wiring.store.read() as now:
        db = now.at(at)
        armed = [timer for agent in wiring.settings.chronos.timer.agents for timer in timers.armed(db, agent)]
    if as_json:
        keys = ("agent", "job_id", "fire_at", "schedule_id", "callback_url", "failures")
        print_json(
            [{**{key: getattr(row, key) for key in keys}, "next_call_at": utc(row.due_at or 0)} for row in armed]
        )
    else:
        tz = wiring.settings.tz
        rows = [(row.agent, row.job_id, local_time(utc(row.due_at or 0), tz), row.failures or "") for row in armed]
        table(("AGENT", "JOB", "NEXT CALL", "FAILED CALLS"), rows, "No timer is armed.")


@chronos_command.command("sync")
@options.as_json
def sync(as_json: bool) -> None:
    """Make the timers match this home's jobs, as `serve` does when it starts."""
    from hermes_es.runtime.chronos import Reconciler

    wiring = connect().wiring
    if lacking := wiring.settings.chronos.unset:
        raise Invalid(f"Chronos is off for lack of {lacking}")
    reconciler = Reconciler(wiring.store)
    while not reconciler.step(leaving=True):
        pass
    answer({"ok": True}, as_json, "The timers match the jobs.")
