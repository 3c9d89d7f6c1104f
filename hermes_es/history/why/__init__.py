"""Why something is as it is: an answer in plain sentences, and the events that are its evidence.

Each answer starts from a view's row and reads a bounded number of events, however long the stream is.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from hermes_es.domain.errors import NotFound
from hermes_es.domain.machine import Record, Value
from hermes_es.domain.times import utc
from hermes_es.history.lines import summary
from hermes_es.history.reports import Names
from hermes_es.history.why.case import Case, capital, of_stream
from hermes_es.history.why.chats import of_message, of_session
from hermes_es.history.why.jobs import of_job, of_slot
from hermes_es.history.why.runs import of_run
from hermes_es.store.reader import Reader
from projections import schedule, sessions
from projections.ledger import RUNS
from projections.outbox import DELIVERIES
from projections.queue import MESSAGES, TURNS
from projections.recovery import NODES
from projections.schedule import JOBS
from projections.view import View, find_by_prefix


class Cause(Value):
    position: int
    at: datetime
    type: str
    actor: str
    text: str
    evidence: dict[str, Any]
    """The event's data, without users' text."""


class Explanation(Value):
    kind: str
    """run, job, slot, session, message, turn, delivery or node."""
    id: str
    answer: str
    steps: list[Cause]
    """Oldest first."""


def why(db: Reader, ref: str, slot: str | datetime | None = None) -> Explanation:
    if slot is None:
        kind, id, case = _identify(db, ref)
    else:
        job = schedule.find(db, ref, removed=True)
        kind, id, case = "slot", job.ref, of_slot(db, job, db.time(slot))
    records = db.records(filter(None, case.positions))
    causes = db.records({record.cause for record in records.values() if record.cause} - records.keys())
    for record in list(records.values()):  # a stream's own previous event is no news
        if (cause := causes.get(record.cause or 0)) and cause.stream != record.stream:
            records[cause.position] = cause
    names = Names(db)
    return Explanation(
        kind=kind, id=id, answer=case.answer, steps=[_cause(db, names, records[at]) for at in sorted(records)]
    )


def _cause(db: Reader, names: Names, record: Record) -> Cause:
    event = record.event
    return Cause(
        position=record.position,
        at=utc(record.at),
        type=event.topic,
        actor=record.actor,
        text=f"{capital(names.of_record(record))} {summary(event, db.settings.tz)}.",
        evidence=event.model_dump(mode="json", exclude=set(event.private)),
    )


def _identify(db: Reader, ref: str) -> tuple[str, str, Case]:
    """Names come before prefixes, so that a job called `a1` is never taken for a run."""
    with suppress(NotFound):
        job = schedule.find(db, ref, removed=True)
        return "job", job.ref, of_job(db, job)
    with suppress(NotFound):
        session = sessions.find(db, ref)
        return "session", session.key, of_session(db, session, ref)
    kinds: list[tuple[str, View[Any], Callable[[Reader, Any], Case]]] = [
        ("run", RUNS, of_run),
        ("message", MESSAGES, of_message),
        ("turn", TURNS, lambda db, turn: of_message(db, db.need(MESSAGES, turn.messages[-1]))),
        ("delivery", DELIVERIES, lambda db, row: of_stream(db, DELIVERIES, row)),
        ("node", NODES, lambda db, row: of_stream(db, NODES, row)),
        ("job", JOBS, of_job),  # by its stream, which is all that an export without text has
    ]
    for kind, view, explain in kinds:
        with suppress(NotFound):
            row = find_by_prefix(db, view, ref, kind)
            return kind, row.id, explain(db, row)
    raise NotFound(f"{ref[:80]!r} is no job, session, run, message, turn, delivery or node")
