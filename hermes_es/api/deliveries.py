"""`es.deliveries`: the outbox."""

import builtins
from datetime import datetime

from hermes_es.api.calls import Calls, Mode, command, query
from hermes_es.api.report import Report, when
from hermes_es.commands import deliveries
from hermes_es.domain import delivery as rules
from hermes_es.domain.delivery import DELIVERY, Delivery, DeliveryQueued
from hermes_es.domain.errors import Invalid
from hermes_es.store.reader import Point, Reader
from hermes_es.store.transaction import Transaction
from projections import outbox
from projections.outbox import DELIVERIES
from projections.view import find_by_prefix


class DeliveryReport(Report):
    id: str
    kind: str
    """result, alert, reply or notice."""
    status: str
    """pending, sending or held; then delivered, failed or expired."""
    target: str
    text: str
    work: str | None
    """The run or turn that made it."""
    attempts: int
    possible_duplicate: bool
    error: str | None
    queued_at: datetime
    next_attempt_at: datetime | None
    finished_at: datetime | None
    position: int


def delivery_report(db: Reader, delivery: Delivery) -> DeliveryReport:
    queued = db.event(delivery.opened, DeliveryQueued)
    return DeliveryReport(
        id=delivery.id,
        kind=delivery.kind,
        status=delivery.status,
        target=str(queued.target or delivery.platform),
        text=queued.text,
        work=delivery.work,
        attempts=delivery.attempts,
        possible_duplicate=delivery.uncertain,
        error=db.record(delivery.error).event.__dict__["error"] if delivery.error else None,
        queued_at=when(delivery.queued_at),
        next_attempt_at=when(delivery.due_at) if delivery.status == "pending" and delivery.due_at else None,
        finished_at=when(delivery.finished_at),
        position=delivery.opened,
    )


class Deliveries(Calls[Mode]):
    @command
    def release(self, tx: Transaction, delivery: str) -> DeliveryReport:
        """Send a delivery that a restore is holding."""
        id = find_by_prefix(tx, DELIVERIES, delivery, "delivery").id
        deliveries.release(tx, id)
        return delivery_report(tx, tx.need(DELIVERIES, id))

    @command
    def drop(self, tx: Transaction, delivery: str) -> DeliveryReport:
        """Give up a delivery that has not gone yet."""
        id = find_by_prefix(tx, DELIVERIES, delivery, "delivery").id
        tx.decide(DELIVERIES, id, rules.drop)
        return delivery_report(tx, tx.need(DELIVERIES, id))

    @command
    def resend(self, tx: Transaction, delivery: str) -> DeliveryReport:
        """Queue the text of one that has ended again, as after mending a token. Returns the new delivery."""
        return delivery_report(tx, deliveries.resend(tx, find_by_prefix(tx, DELIVERIES, delivery, "delivery")))

    @query
    def list(
        self,
        db: Reader,
        *,
        work: str | None = None,
        status: str | None = None,
        before: int | None = None,
        limit: int | None = None,
        at: Point = None,
    ) -> builtins.list[DeliveryReport]:
        """Newest first. `work` is a run's or a turn's id."""
        if status is not None and status not in DELIVERY.transitions:
            raise Invalid("status: it must be pending, sending, held, delivered, failed or expired")
        db = db.at(at)
        return [delivery_report(db, row) for row in outbox.deliveries(db, work, status, before, limit)]
