"""Histories made of random calls, for property tests."""

from contextlib import suppress

from hypothesis import strategies as st

from hermes_es.domain.errors import Refused
from projections import VIEWS

_SCHEDULES = ["every 1m", "*/7 * * * *", "in 3m", "0 * * * *"]
_TEXTS = ["hello", "and this", "/queue later", "/new", "/stop", "/status"]


def _pick(rows, n):
    if not rows:
        raise Refused("there is nothing to pick")
    return rows[n % len(rows)]


def _crash(es):
    es.wiring.node.release()
    es.recovery.sweep()


CALLS = {
    "add": lambda es, clock, n: es.jobs.add(
        f"job{n % 3}",
        schedule=_pick(_SCHEDULES, n),
        command="true",
        retries=n % 2,
        overlap=_pick(["skip", "queue", "allow"], n // 3),
        catch_up=_pick(["once", "all", "skip"], n // 5),
        deliver=["telegram:1"] * (n % 2),
    ),
    "edit": lambda es, clock, n: es.jobs.edit(f"job{n % 3}", schedule=_pick(_SCHEDULES, n), name=f"name {n}"),
    "pause": lambda es, clock, n: es.jobs.pause(f"job{n % 3}") if n % 7 else es.jobs.pause_all(),
    "resume": lambda es, clock, n: es.jobs.resume(f"job{n % 3}") if n % 2 else es.jobs.resume_all(),
    "remove": lambda es, clock, n: es.jobs.remove(f"job{n % 9}"),
    "wait": lambda es, clock, n: clock.advance(_pick(["20s", "2m", "9m", "3h"], n)),
    "tick": lambda es, clock, n: (clock.advance("1m"), es.runs.claim_due(limit=2)),
    "claim": lambda es, clock, n: es.runs.claim(f"job{n % 3}"),
    "start": lambda es, clock, n: es.runs.start(_pick(es.runs.list(status="claimed"), n).id),
    "stamp": lambda es, clock, n: [es.runs.progress(_pick(es.runs.list(limit=2), n).id) for _ in range(n % 9)],
    "complete": lambda es, clock, n: es.runs.complete(_pick(es.runs.list(limit=3), n).id, "done"),
    "fail": lambda es, clock, n: es.runs.fail(_pick(es.runs.list(limit=3), n).id, "broke", output="so far"),
    "send": lambda es, clock, n: [es.queue.send(_pick(_TEXTS, n // k), chat_id=n % 2) for k in (1, 7, 40)],
    "turn": lambda es, clock, n: es.turns.next(),
    "reply": lambda es, clock, n: es.turns.complete(_pick(es.turns.list(limit=2), n).id, "a reply"),
    "give up": lambda es, clock, n: es.turns.fail(_pick(es.turns.list(limit=2), n).id, "no"),
    "suspend": lambda es, clock, n: es.sessions.suspend(_pick(es.sessions.list(), n).key),
    "crash": lambda es, clock, n: _crash(es),
}
histories = st.lists(st.tuples(st.sampled_from(list(CALLS)), st.integers(0, 99)), min_size=25, max_size=60)


def play(es, clock, history):
    """Make each call, and yield after it. Many are refused, which is part of the exercise."""
    for name, n in [("add", 0), ("add", 1), *history]:
        with suppress(Refused):
            CALLS[name](es, clock, n)
        yield


def all_rows(es, at=None):
    with es.wiring.store.read() as db:
        db = db.at(at)
        return {view.name: list(db.select(view)) for view in VIEWS}
