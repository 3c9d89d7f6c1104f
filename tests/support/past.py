"""Small pieces of history for the tests that read it back."""

import subprocess
from pathlib import Path

from hermes_es.commands import recovery
from hermes_es.domain.liveness import Evidence
from hermes_es.store.layout import TABLES

SENDS = 'telegram.token = "1:not-a-token"'
"""With this setting, replies on Telegram go into the outbox. Nothing sends them."""


def finished(es, job, output="done", **tokens):
    run = es.runs.claim(job)
    es.runs.start(run.id)
    return es.runs.complete(run.id, output, **tokens)


def exchange(es, text, reply="fine", chat="1", platform="cli"):
    receipt = es.queue.send(text, platform=platform, chat_id=chat)
    es.turns.complete(es.turns.next(receipt.session_key).id, reply)
    return receipt


def crash(es):
    """What a sweep records on finding this connection's node dead."""
    node, evidence = es.wiring.node.id, Evidence(owner="dead", proof="pid 77 is gone")
    es.wiring.store.execute(lambda tx: recovery.lose(tx, node, evidence), "serve")


def busy_day(es, clock):
    """Two jobs and two chats that take turns, a run that stays open throughout, and a crash."""
    es.jobs.add("digest", schedule="every 1h", command="./digest.sh", deliver="telegram:5")
    es.jobs.add("other", schedule="every 2h", command="true")
    slow = es.runs.claim("digest")
    es.runs.start(slow.id)
    for round in range(8):
        clock.advance("10m")
        finished(es, "digest", f"report {round}")
        finished(es, "other")
        exchange(es, f"question {round}", chat=str(round % 2), platform="telegram")
        es.runs.progress(slow.id)
    es.jobs.edit("digest", schedule="every 3h")
    es.queue.send("last words", platform="telegram", chat_id="0")
    es.turns.next()
    crash(es)
    return slow.id


def tamper(es, statement, *params):
    with es.wiring.store.maintenance() as sql:
        sql.run(statement.format(position=sql.position), params)


def holding(home, text):
    """The files in which a text is found. Another process reads them, as closing a store here would drop its locks."""
    found = subprocess.run(["grep", "-rlaF", "-e", text, home], capture_output=True, text=True)
    assert found.returncode in (0, 1), found.stderr
    return [Path(line).name for line in found.stdout.splitlines()]


def rows(es):
    with es.wiring.store.read() as db:
        return {table: sorted(db.sql.run(f"SELECT * FROM {table}"), key=lambda row: row[:3]) for table in TABLES}
