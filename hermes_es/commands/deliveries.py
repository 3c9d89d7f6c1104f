"""Putting results, alerts and replies into the outbox, in the transaction that produced them."""

from collections.abc import Iterable

from hermes_es.domain import delivery, slots
from hermes_es.domain.address import Address
from hermes_es.domain.delivery import Delivery, DeliveryQueued, Kind
from hermes_es.domain.errors import Refused
from hermes_es.domain.job import Job, JobTroubled, Trouble
from hermes_es.domain.session import Session
from hermes_es.domain.times import micros
from hermes_es.store.transaction import Transaction
from projections.outbox import DELIVERIES
from projections.schedule import JOBS


def post(tx: Transaction, kind: Kind, targets: Iterable[Address], text: str, subject: str, work: str | None) -> None:
    with tx.because(tx.position):
        for target in targets:
            queued = DeliveryQueued(
                kind=kind,
                platform=target.platform,
                subject=subject,
                work=work,
                expires_at=_expiry(tx),
                target=target,
                text=delivery.shorten(text, tx.settings.delivery.max_characters),
            )
            tx.open(DELIVERIES, tx.token(), queued)


def tell(tx: Transaction, session: Session, kind: Kind, text: str, turn: str | None = None) -> None:
    """Say something in a session's chat, if its platform has a sender. It can be read back either way."""
    if text.strip() and session.address and tx.settings.reaches(session.platform):
        post(tx, kind, [session.address], text, session.id, turn)


def post_result(tx: Transaction, job: Job, run: str, output: str) -> None:
    if job.task.deliver and not delivery.is_silent(output):
        targets = delivery.resolve(job.task.deliver, job.task.origin, tx.settings.delivery.home)
        heading = f"{job.name}\n\n" if tx.settings.delivery.wrap else ""
        post(tx, "result", targets, heading + output.strip(), job.id, run)


def alert(tx: Transaction, job: Job, trouble: Trouble | None, detail: str = "", run: str | None = None) -> None:
    """Report a job's trouble, or with None that all is well. A job with nobody to tell records nothing."""
    if trouble is None and job.trouble is None:
        return
    wanted = (*(job.task.failure_deliver or job.task.deliver), *tx.settings.alerts.deliver)
    targets = delivery.resolve(wanted, job.task.origin, tx.settings.delivery.home)
    if trouble and not targets:
        return
    for event in tx.decide(JOBS, job.id, slots.report, trouble, tx.now, micros(tx.settings.alerts.remind_seconds)):
        if not isinstance(event, JobTroubled):
            problems = f"{job.troubles} problem{'s' * (job.troubles != 1)}"
            post(tx, "alert", targets, f"Job {job.name} has recovered, after {problems}.", job.id, run)
        elif event.alerted:
            repeats = f" That makes {job.troubles + 1} problems in a row." if job.troubles else ""
            post(tx, "alert", targets, f"Job {job.name} {detail}.{repeats}", job.id, run)


def release(tx: Transaction, id: str) -> None:
    tx.decide(DELIVERIES, id, delivery.release, _expiry(tx))


def resend(tx: Transaction, ended: Delivery) -> Delivery:
    """An end is final, so the text goes again as a new delivery, at the back of its chat's line."""
    if ended.status in delivery.UNSENT:
        raise Refused(f"delivery {ended.id} is still {ended.status}")
    queued = tx.event(ended.opened, DeliveryQueued)
    if queued.target is None:
        raise Refused(f"the text of delivery {ended.id} has been erased")
    with tx.because(ended.changed):
        return tx.open(DELIVERIES, tx.token(), queued.model_copy(update={"expires_at": _expiry(tx)}))


def _expiry(tx: Transaction) -> int:
    return tx.now + micros(tx.settings.delivery.expire_seconds)
