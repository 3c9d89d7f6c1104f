"""Taking turns through the Python API."""

from hermes_es.commands import recovery, sessions

KEY = "agent:main:api:dm:default"


def answer(es, reply="ok", key=None):
    """Take the next turn and complete it. Returns the turn."""
    turn = es.turns.next(key)
    es.turns.complete(turn.id, reply)
    return turn


def exchange(es, text="hello", **source):
    """Send a message and answer it. Returns what became of it."""
    receipt = es.queue.send(text, **source)
    answer(es, key=receipt.session_key)
    return es.queue.get(receipt.id)


def crash(es):
    """The process dies now, by the test's clock and not the host's, and its next life recovers."""
    wiring = es.wiring
    wiring.node.release()
    seen = {"last_seen_at": wiring.store.clock.now().at}
    wiring.store.execute(
        lambda tx: recovery.sweep(tx, lambda node: wiring.presence.probe(node).model_copy(update=seen)), "test"
    )


def expire(es):
    """What `serve` does every few seconds."""
    es.wiring.store.execute(sessions.expire, "test")


def event_types(es, prefix=""):
    return [event.type for event in es.events.list() if event.type.startswith(prefix)]
