"""Talking to the gateway from a terminal, as the platform `cli`."""

import sys
import threading
from collections.abc import Callable, Iterator
from queue import Queue

import click

from hermes_es.api import Connection
from hermes_es.api.queue import MessageReport
from hermes_es.cli import options
from hermes_es.cli.options import Command, connect
from hermes_es.cli.render import answer, print_json, say
from hermes_es.cli.running import work_here
from hermes_es.commands import sessions
from hermes_es.domain.address import Address
from hermes_es.domain.errors import Refused, validated
from hermes_es.domain.turns import read_command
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
    es = connect(create=True)
    if text == "-":
        text = sys.stdin.read(es.wiring.settings.limits.message_bytes + 1)
    receipt = es.queue.send(text, platform="cli", chat_id=chat)
    if not wait:
        answer(receipt, as_json, f"Queued message {receipt.id}.")
        return
    message = wait_for_answer(es, receipt.id)
    print_json(message) if as_json else print_answer(message)
    sys.exit(message.status != "answered")


@click.command("chat", cls=Command)
@_chat
def chat_command(chat: str) -> None:
    """Talk to the agent, one message a line, until Ctrl-D. A live `serve` answers; with none, this command does.

    You can go on typing while a turn runs: /stop ends it, /queue TEXT lines up another, /new starts a new session and
    /status describes this one. From a pipe, each line but /stop and /queue waits for the replies before it.
    """
    if sys.stdin is None:
        raise click.UsageError("stdin is closed, and the messages come from there.")
    sys.exit(not Chat(connect(create=True), chat).run())


class Chat:
    """One thread reads and one prints, so that both go on while the main one runs turns."""

    def __init__(self, es: Connection, chat: str) -> None:
        self._es = es
        self._source = validated(Address, {"platform": "cli", "chat_id": chat})
        self._typed = sys.stdin.isatty()
        self._all_well = True
        self._unanswered: Queue[str | Exception | None] = Queue()
        self._unprinted: Queue[str] = Queue()
        self._printing = threading.Lock()

    def run(self) -> bool:
        """Returns False if a line from a pipe was refused or failed."""
        if self._typed:
            say("Type a message, or /stop, /queue TEXT, /new or /status. Ctrl-D leaves.", err=True)
        for id in self._left_over():
            self._expect(id)
        self._prompt()
        for body in (self._read, self._print):
            threading.Thread(target=self._guard, args=(body,), daemon=True).start()
        while item := self._unanswered.get():
            if isinstance(item, Exception):
                raise item
            wait_for_answer(self._es, item)
        return self._typed or self._all_well

    def _left_over(self) -> list[str]:
        """What an earlier chat left unanswered comes first."""
        with self._es.wiring.store.read() as db:
            session = sessions.lookup(db, self._source)
        if session is None:
            return []
        return [*session.turn_messages, *(id for place in session.queue for id in place.messages)]

    def _read(self) -> None:
        for line in _lines(self._es.wiring.settings.limits.message_bytes):
            if line.strip():
                self._send(line)
            with self._printing:
                self._prompt()
        self._unprinted.join()
        self._unanswered.put(None)

    def _send(self, line: str) -> None:
        if not self._typed and read_command(line)[0] not in ("stop", "queue"):
            self._unprinted.join()
        try:
            message = self._es.queue.get(self._es.queue.send(line, platform="cli", chat_id=self._source.chat_id).id)
        except Refused as refusal:
            self._all_well = False
            say(f"Error: {refusal}", err=True)
            return
        if message.kind == "command":
            with self._printing:
                print_answer(message)
        else:
            self._expect(message.id)

    def _expect(self, id: str) -> None:
        self._unprinted.put(id)
        self._unanswered.put(id)

    def _print(self) -> None:
        while True:
            message = self._es.queue.wait(self._unprinted.get())
            self._all_well &= message.status != "failed"
            with self._printing:
                if not message.superseded_by:
                    print_answer(message)
                self._unprinted.task_done()
                self._prompt()

    def _prompt(self) -> None:
        if self._typed and not self._unprinted.unfinished_tasks:
            print("\r> ", end="", file=sys.stderr, flush=True)

    def _guard(self, body: Callable[[], None]) -> None:
        try:
            body()
        except Exception as error:  # noqa: BLE001  the main thread raises it
            self._unanswered.put(error)


def _lines(limit: int) -> Iterator[str]:
    """Of a line past the limit, just enough to be refused. Python could not exit while a thread read `sys.stdin`."""
    with open(sys.stdin.fileno(), errors="replace", closefd=False) as stdin:
        while line := stdin.readline(limit + 1):
            rest = line
            while len(rest) > limit and not rest.endswith("\n"):
                rest = stdin.readline(limit + 1)
            yield line.removesuffix("\n")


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
