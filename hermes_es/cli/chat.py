"""Talking to the gateway from a terminal, as the platform `cli`."""

import sys

import click

from hermes_es.api import Connection
from hermes_es.api.queue import MessageReport
from hermes_es.cli import options
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import answer, print_json, say
from hermes_es.cli.running import work_here
from projections.queue import UNANSWERED

_chat = click.option("--chat", default="default", show_default=True, metavar="ID", help="The chat to speak in.")


@click.command("send", cls=Command)
@click.argument("text")
@_chat
@click.option("--wait/--no-wait", default=True, help="With --no-wait, only queue the message.")
@options.as_json
def send_command(text: str, chat: str, wait: bool, as_json: bool) -> None:
    """Send one message and print the reply. TEXT may be - for stdin.

    A live `serve` answers; with none, this command runs the turn itself.
    """
    es = connect()
    if text == "-":
        text = sys.stdin.read(es.wiring.settings.limits.message_bytes + 1)
    receipt = es.queue.send(text, platform="cli", chat_id=chat)
    if not wait:
        answer(receipt, as_json, f"Queued message {receipt.id}.")
        return
    message = wait_for_answer(es, receipt.id)
    print_json(message) if as_json else print_answer(message)
    sys.exit(message.status != "answered")


def wait_for_answer(es: Connection, id: str) -> MessageReport:
    message = es.queue.get(id)
    while message.status in UNANSWERED:
        if not es.recovery.services():
            work_here("answer", es, message.session_key)
        message = es.queue.wait(id, timeout=1)
    return message


def print_answer(message: MessageReport) -> None:
    if message.status == "answered":
        say("\n\n".join(filter(None, (message.notice, message.reply))))
    else:
        stderr = (message.error or "").partition("\n")[2]
        say("\n".join(filter(None, (message.notice or f"The message was {message.status}.", stderr))), err=True)
