"""What every explanation is made of: an answer, and the positions of its evidence."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hermes_es.domain.machine import Record
from hermes_es.domain.times import show_time
from hermes_es.history.lines import summary
from hermes_es.history.reports import Names
from hermes_es.store import log
from hermes_es.store.reader import Reader
from projections import outbox
from projections.view import View

FEW = 10


class Case(NamedTuple):
    answer: str
    positions: Sequence[int | None]


def of_stream(db: Reader, view: View[Any], row: Any) -> Case:
    last = summary(db.record(row.changed).event, db.settings.tz)
    answer = f"{capital(Names(db).of(view, row.id))} is {row.status}. Its last event: it {last}."
    return Case(answer, [row.opened, *(record.position for record in last_events(db, row.id, row.version, FEW))])


def sent_by(db: Reader, work: str) -> tuple[str, list[int | None]]:
    found = outbox.of_work(db, work)[:FEW]
    sentences = "".join(f" Its {delivery.kind} on {delivery.platform} is {delivery.status}." for delivery in found)
    return sentences, [at for delivery in found for at in (delivery.opened, delivery.error, delivery.changed)]


def last_events(db: Reader, stream: str, version: int, most: int) -> Iterable[Record]:
    """The last few of a stream, up to a version."""
    condition = "originator_id = ? AND originator_version BETWEEN ? AND ? ORDER BY originator_version"
    return log.where(db.sql, condition, (stream, version - most + 1, version), log.NO_TEXT)


def shown(db: Reader, at: int) -> str:
    return show_time(at, db.settings.tz)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
