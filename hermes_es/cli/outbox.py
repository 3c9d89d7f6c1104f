"""`hermes-es outbox`."""

import click

from hermes_es.api import Connection
from hermes_es.api.deliveries import DeliveryReport
from hermes_es.cli import options
from hermes_es.cli.options import Group, connect
from hermes_es.cli.render import answer, local_time, print_json, table

_STATES = ["pending", "sending", "held", "delivered", "failed", "expired"]


@click.group("outbox", cls=Group, invoke_without_command=True)
@click.option("--status", type=click.Choice(_STATES), help="Only these.")
@options.limit(20)
@options.at
@options.as_json
@click.pass_context
def outbox_command(ctx: click.Context, status: str | None, limit: int, at: str | None, as_json: bool) -> None:
    """List results, alerts and replies that were to be sent, newest first."""
    if not options.stands_alone(ctx):
        return
    es = connect()
    found, tz = es.deliveries.list(status=status, limit=limit, at=at), es.wiring.settings.tz
    if as_json:
        print_json(found)
        return
    rows = [(d.id[:8], local_time(d.queued_at, tz), d.kind, d.target, d.status, d.attempts, _detail(d)) for d in found]
    empty = f"No delivery is {status}." if status else "The outbox is empty."
    table(("DELIVERY", f"QUEUED ({tz})", "KIND", "TO", "STATUS", "TRIES", "DETAIL"), rows, empty)


@outbox_command.command()
@click.argument("deliveries", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="All that are held.")
@options.as_json
def release(deliveries: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Send deliveries that a restore is holding, marked as possible duplicates."""
    es = connect()
    released = [es.deliveries.release(id) for id in _chosen(es, deliveries, everything)]
    answer(released, as_json, f"Released {len(released)}.")


@outbox_command.command()
@click.argument("deliveries", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="All that are held.")
@options.as_json
def drop(deliveries: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Give up deliveries that have not gone yet."""
    es = connect()
    dropped = [es.deliveries.drop(id) for id in _chosen(es, deliveries, everything)]
    answer(dropped, as_json, f"Dropped {len(dropped)}.")


@outbox_command.command()
@click.argument("deliveries", nargs=-1, required=True)
@options.as_json
def resend(deliveries: tuple[str, ...], as_json: bool) -> None:
    """Queue the text of deliveries that failed or expired again. `serve` or the next `cron tick` sends it."""
    es = connect()
    queued = [es.deliveries.resend(id) for id in deliveries]
    answer(queued, as_json, f"Queued {len(queued)} again.")


def _detail(delivery: DeliveryReport) -> str:
    return delivery.error if delivery.error and delivery.status != "delivered" else delivery.text


def _chosen(es: Connection, ids: tuple[str, ...], everything: bool) -> list[str]:
    if bool(ids) == everything:
        raise click.UsageError("Name deliveries, or give --all.")
    return [held.id for held in es.deliveries.list(status="held")] if everything else list(ids)
