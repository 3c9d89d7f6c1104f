"""`/api/deliveries`: the outbox."""

from typing import Literal

from hermes_es.api.deliveries import DeliveryReport, delivery_report
from hermes_es.http.params import At, Before, Es, Name, Page, Write, area
from hermes_es.http.writes import row_answer
from projections.outbox import DELIVERIES

router = area("deliveries")
Status = Literal["pending", "sending", "held", "delivered", "failed", "expired"]
_DELIVERY = row_answer(DELIVERIES, delivery_report)


@router.get("/deliveries")
async def list_deliveries(
    es: Es, page: Page, work: Name = None, status: Status | None = None, before: Before = None, at: At = None
) -> list[DeliveryReport]:
    """Newest first. `work` is a run's or a turn's id."""
    rows = await es.deliveries.list(work=work, status=status, before=before, limit=page.limit, at=at)
    return page.cut(rows, "before")


@router.post("/deliveries/{delivery}/release")
async def release_delivery(write: Write, delivery: str) -> DeliveryReport:
    """Send a delivery that a restore is holding."""
    return await write(lambda es: es.deliveries.release(delivery), _DELIVERY)


@router.post("/deliveries/{delivery}/drop")
async def drop_delivery(write: Write, delivery: str) -> DeliveryReport:
    """Give up a delivery that has not gone yet."""
    return await write(lambda es: es.deliveries.drop(delivery), _DELIVERY)


@router.post("/deliveries/{delivery}/resend")
async def resend_delivery(write: Write, delivery: str) -> DeliveryReport:
    """Queue the text of one that has ended again. The answer is the new delivery."""
    return await write(lambda es: es.deliveries.resend(delivery), _DELIVERY)
