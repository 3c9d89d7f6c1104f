"""The outbox: every text that was to be sent, and what became of it."""

from collections.abc import Sequence

from hermes_es.domain.delivery import DELIVERY, Delivery, DeliveryQueued
from projections.view import Source, matching, states

_UNSENT = "finished_at IS NULL"
_MOVING = "status IN ('pending', 'sending')"
# It steps through the index from chat to chat. GROUP BY would read a whole backlog for each text that is sent.
_HEADS = f"""
    WITH RECURSIVE chats (chat) AS (
        SELECT min(lane) FROM deliveries WHERE {_MOVING}
        UNION ALL
        SELECT (SELECT min(lane) FROM deliveries WHERE {_MOVING} AND lane > chat) FROM chats WHERE chat IS NOT NULL
    )
    SELECT (SELECT min(opened) FROM deliveries WHERE {_MOVING} AND lane = chat) FROM chats
"""
DELIVERIES = states(
    "deliveries",
    DELIVERY,
    opens=(DeliveryQueued,),
    indexes={
        "work": "(work)",
        "subject": "(subject, opened)",
        "unsent": f"(opened) WHERE {_UNSENT}",
        "lane": f"(lane, opened) WHERE {_MOVING}",
    },
    fixed=("work", "subject"),
)


def heads(db: Source) -> Sequence[Delivery]:
    """The first delivery in each chat's line. Only for the present."""
    return db.select(DELIVERIES, f"opened IN ({_HEADS})")


def unsent(db: Source) -> Sequence[Delivery]:
    return db.select(DELIVERIES, _UNSENT)


def of_work(db: Source, work: str) -> Sequence[Delivery]:
    return db.select(DELIVERIES, "work = ?", (work,))


def deliveries(
    db: Source, work: str | None = None, status: str | None = None, before: int | None = None, limit: int | None = None
) -> Sequence[Delivery]:
    """Newest first."""
    conditions = {"work = ?": work, "status = ?": status, "opened < ?": before}
    return db.select(DELIVERIES, *matching(conditions), "opened DESC", limit)
