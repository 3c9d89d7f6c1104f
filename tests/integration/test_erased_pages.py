import random
from functools import partial

from hermes_es.commands import forget, sessions
from hermes_es.domain.address import Address
from projections.sessions import SESSIONS
from tests.support.past import holding


def test_no_page_keeps_a_stale_copy_of_a_row_that_moved(es):
    """A row leaves copies where it lay before a page was split or merged, which even `secure_delete` misses."""
    chance, store = random.Random(1), es.wiring.store

    def talk(tx):
        for _ in range(500):
            chat = f"{chance.choice(['SECRET', 'SECRET', 'public'])}-{chance.randrange(150)}"
            sessions.accept(tx, Address(platform="cli", chat_id=chat), f"{chat} " * chance.choice([1, 3, 10, 30]))

    for _ in range(8):
        store.execute(talk, "test")
    with store.read() as db:
        streams = [session.id for session in db.select(SESSIONS) if "SECRET" in session.key]
    chance.shuffle(streams)
    for stream in streams:
        for step in (forget.close, forget.forget):
            store.execute(partial(step, view=SESSIONS, stream=stream), "test")
    store.finish_erasure()
    assert holding(es.wiring.home, "SECRET") == []
