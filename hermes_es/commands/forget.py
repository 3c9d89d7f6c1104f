"""Erasing text. The events stay, so the chain still verifies; an event of its own says whose text is gone.

An erasure works on rows that are already in the database. So each of its commands must be the first to write in its
commit, and answers None if it was not, to be put again.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from hermes_es.domain import slots, turns
from hermes_es.domain.control import CONTROL_ID, TextErased
from hermes_es.domain.delivery import DeliveryFailed
from hermes_es.domain.job import JobForgotten
from hermes_es.domain.run import OPEN, RunFailed
from hermes_es.domain.session import SessionForgotten
from hermes_es.store import rebuild
from hermes_es.store.layout import LAYOUTS
from hermes_es.store.reader import Reader
from hermes_es.store.schema import put_meta
from hermes_es.store.store import ERASING
from hermes_es.store.transaction import Transaction
from projections import EVENTS, VIEWS_OF, ledger, outbox, schedule
from projections.batching import batches, marks
from projections.ledger import RUNS
from projections.outbox import DELIVERIES
from projections.queue import MESSAGES
from projections.schedule import CONTROLS, JOBS
from projections.sessions import SESSIONS
from projections.view import View

BATCH = 5000
"""The most texts that one command erases, so that the write lock is never held for long."""
_BLANKS: dict[View[Any], tuple[str, str]] = {
    JOBS: ("defined", "ref = id, folded_name = '', task = '{}', entry = ''"),
    SESSIONS: ("opened", "key = id, identity = '', chat = '', secret = '', address = NULL"),
    DELIVERIES: ("opened", "lane = ''"),
}
"""For each view that folds text: the column that points to that text, and what a fold without it gives."""
_NEVER_ERASED = [
    topic for topic, kind in EVENTS.items() if kind.folds_text and not _BLANKS.keys() & set(VIEWS_OF[kind])
]


def texts_of(db: Reader, stream: str) -> list[int]:
    """The positions of all that a job or a session has stored, in its runs and deliveries too."""
    streams = (
        "SELECT CAST(? AS TEXT) UNION ALL SELECT id FROM runs WHERE job = ? "
        "UNION ALL SELECT id FROM deliveries WHERE subject = ?"
    )
    return _texts(db, f"originator_id IN ({streams})", [stream] * 3)


def texts_until(db: Reader, position: int) -> list[int]:
    return _texts(db, "position <= ?", [position])


def needed(db: Reader, until: int) -> dict[str, set[int]]:
    """The positions of the text that live state stands on, by what it is."""
    waiting = db.select(SESSIONS, "queue <> '[]' OR turn IS NOT NULL")
    messages = [id for s in waiting for id in (*s.turn_messages, *(id for place in s.queue for id in place.messages))]
    topics = marks(_NEVER_ERASED) or "NULL"
    found = {
        "job definition": db.column(JOBS, "defined", "status <> 'forgotten'"),
        "session key and address": db.column(SESSIONS, "opened", "status <> 'forgotten'"),
        "unanswered message": [db.need(MESSAGES, id).opened for id in messages],
        "unsent delivery": [delivery.opened for delivery in outbox.unsent(db)],
        "output that another run takes as context": list(_chained_outputs(db)),
        "Chronos timer": _texts(db, f"position <= ? AND topic IN ({topics})", [until, *_NEVER_ERASED]),
    }
    return {what: {position for position in positions if position <= until} for what, positions in found.items()}


def erase(tx: Transaction, positions: Sequence[int], subject: str | None, before: int | None) -> int | None:
    """Erase text that no live row stands on. Returns how much of it was still there."""
    return None if tx.appended else _erase(tx, positions, subject, before)


def close(tx: Transaction, view: View[Any], stream: str) -> None:
    """End all work of a job or a session, with no text and no word to anybody."""
    row = tx.need(view, stream)
    if view is SESSIONS:
        tx.decide(SESSIONS, stream, turns.stop, "forgotten")
    elif row.status not in ("removed", "forgotten"):
        tx.decide(JOBS, stream, slots.remove, tx.now)
    for run in ledger.busy(tx):
        if run.job == stream and run.status in OPEN:
            tx.append(RUNS, run.id, RunFailed(reason="cancelled", still_running=True))
    for delivery in outbox.unsent(tx):
        if delivery.subject == stream:
            tx.append(DELIVERIES, delivery.id, DeliveryFailed(reason="dropped"))


def forget(tx: Transaction, view: View[Any], stream: str) -> int | None:
    """Blank the row of a job or a session, and erase what text it has left."""
    close(tx, view, stream)
    if tx.appended:
        return None
    positions = texts_of(tx, stream)
    if tx.need(view, stream).status != "forgotten":
        tx.append(view, stream, SessionForgotten() if view is SESSIONS else JobForgotten())
    with tx.because(tx.position):
        return sum(_erase(tx, batch, stream, None) for batch in batches(positions, BATCH))


def _erase(tx: Transaction, positions: Sequence[int], subject: str | None, before: int | None) -> int:
    sql, listed = tx.sql, ",".join(map(str, positions))
    present = sorted(row[0] for row in sql.run(f"SELECT position FROM contents WHERE position IN ({listed})"))
    if not present:
        return 0
    tx.append(CONTROLS, CONTROL_ID, TextErased(positions=tuple(present), subject=subject, before=before))
    sql.run(f"DELETE FROM contents WHERE position IN ({listed})")
    streams = f"SELECT originator_id FROM events WHERE {sql.position} IN ({listed})"
    for view, (source, blank) in _BLANKS.items():
        sql.run(f"UPDATE {LAYOUTS[view].snapshots} SET {blank} WHERE id IN ({streams}) AND {source} IN ({listed})")
    rebuild.abandon(sql)
    put_meta(sql, ERASING, str(tx.position))
    return len(present)


def _texts(db: Reader, where: str, params: Sequence[object]) -> list[int]:
    joined = f"contents JOIN events ON events.{db.sql.position} = position"
    return sorted(row[0] for row in db.sql.run(f"SELECT position FROM {joined} WHERE {where}", params))


def _chained_outputs(db: Reader) -> Iterator[int]:
    jobs = schedule.jobs(db, removed=True)
    readers = [job for job in jobs if job.status != "removed" and job.task.context_from]
    named = {ref.casefold() for job in readers for ref in job.task.context_from}
    for job in jobs:
        if named & {job.ref.casefold(), job.folded_name} or "self" in job.task.context_from:
            yield from (run.output for run in ledger.runs(db, job.id, "completed", limit=1) if run.output)
