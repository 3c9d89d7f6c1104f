"""The outbox: it sends the first text in each chat's line."""

from collections.abc import Collection
from functools import partial

from hermes_es.domain import delivery as rules
from hermes_es.domain.delivery import Delivery, DeliveryPartSent, DeliveryQueued, DeliverySent, SendFailure
from hermes_es.domain.notices import DUPLICATE
from hermes_es.runtime.context import logger
from hermes_es.runtime.dispatcher import Dispatcher, Plan, Started
from hermes_es.store.transaction import Transaction
from projections import outbox, recovery
from projections.outbox import DELIVERIES

_MAX_PARALLEL = 32


class Outbox(Dispatcher[tuple[Delivery, DeliveryQueued]]):
    topics = tuple(f"delivery.{name}" for name in ("queued", "released", "deferred", "sent", "failed"))

    def plan(self, tx: Transaction, node: str, active: Collection[str]) -> Plan:
        heads = outbox.heads(tx)
        owned = [head.id for head in heads if head.status == "sending" and head.node == node]
        expired = False
        for head in heads if self.taking else ():
            if head.platform not in self.context.senders and self._is_for_another(tx, head):
                continue
            # One whose last attempt is still winding down here waits, or its task would be taken for the new one's.
            if (
                len(owned) < _MAX_PARALLEL
                and head.id not in active
                and tx.decide(DELIVERIES, head.id, rules.attempt, node, tx.now)
            ):
                if tx.need(DELIVERIES, head.id).status == "sending":
                    owned.append(head.id)
                else:
                    expired = True
        return Plan(owned, min((head.due_at for head in heads if head.due_at > tx.now), default=None), again=expired)

    def _is_for_another(self, tx: Transaction, delivery: Delivery) -> bool:
        """A passing command may lack a token that the service, running or between two lives, has in its environment."""
        if self.context.node.role == "serve" or tx.now >= delivery.expires_at:
            return False
        for_others = self.context.node.role in ("exec", "send")  # these only happen to sweep
        return for_others or delivery.attempts > 0 or bool(recovery.nodes(tx, "serve", limit=1))

    def prepare(self, tx: Transaction, id: str) -> tuple[Delivery, DeliveryQueued]:
        delivery = tx.need(DELIVERIES, id)
        return delivery, tx.event(delivery.opened, DeliveryQueued)

    def start(self, item: tuple[Delivery, DeliveryQueued]) -> Started:
        return Started(self._deliver(*item), None)

    async def _deliver(self, delivery: Delivery, queued: DeliveryQueued) -> None:
        try:
            failure = await self._send(delivery, queued)
        except Exception as error:  # noqa: BLE001  a sender's bug fails its own attempt, and is logged in full
            logger.exception("the %s sender raised", delivery.platform)
            failure = SendFailure(error=f"the sender raised {type(error).__name__}", uncertain=True)
        await self.context.persist(partial(_settle, delivery, failure))

    async def _send(self, delivery: Delivery, queued: DeliveryQueued) -> SendFailure | None:
        sender = self.context.senders.get(delivery.platform)
        if sender is None or queued.target is None:
            return SendFailure(
                error=f"no sender is configured for {delivery.platform}; `hermes-es doctor` names the setting",
                permanent=True,
            )
        parts = sender.split(queued.text)
        for index in range(delivery.parts_sent, len(parts)):
            mark = f"{DUPLICATE}\n" if delivery.in_doubt and index == delivery.parts_sent else ""
            if failure := await sender.send(queued.target, mark + parts[index], f"{delivery.id}-{index}"):
                return failure
            if index + 1 < len(parts) and not await self.context.persist(partial(_advance, delivery, index + 1)):
                break
        return None


def _is_current(tx: Transaction, attempt: Delivery) -> bool:
    delivery = tx.need(DELIVERIES, attempt.id)
    return delivery.status == "sending" and delivery.attempts == attempt.attempts


def _advance(attempt: Delivery, parts_sent: int, tx: Transaction) -> bool:
    if current := _is_current(tx, attempt):
        tx.append(DELIVERIES, attempt.id, DeliveryPartSent(parts_sent=parts_sent))
    return current


def _settle(attempt: Delivery, failure: SendFailure | None, tx: Transaction) -> None:
    limits = tx.settings.delivery
    if not _is_current(tx, attempt):
        return
    if failure:
        tx.decide(
            DELIVERIES, attempt.id, rules.fail, failure, tx.now, limits.backoff_seconds, limits.max_backoff_seconds
        )
    else:
        tx.append(DELIVERIES, attempt.id, DeliverySent())
