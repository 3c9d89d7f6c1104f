"""The delivery machine: one text on its way to one chat.

Only the delivery is ever retried, never the work that made the text. After a crash in mid-send nobody knows whether
it arrived, so it goes once more, marked as a possible duplicate; a second such crash ends it.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from hermes_es.domain.address import Address, read_target
from hermes_es.domain.errors import Refused
from hermes_es.domain.machine import NEW, Changes, Event, Machine, Record, Value, to
from hermes_es.domain.times import micros

Kind = Literal["result", "alert", "reply", "notice"]
UNSENT = ("pending", "sending", "held")
READ_BACK = ("local", "cli", "api", "api_server")
"""Platforms whose users fetch their text. Nothing is sent to them."""
_DOUBT: Changes = {"uncertain": True, "in_doubt": True}
_SILENCE = re.compile(r"\s*(\[silent\]|silent|no_reply|no\s+reply)\s*", re.IGNORECASE)


class Delivery(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    version: int = 0
    status: str = NEW
    kind: str = ""
    platform: str = ""
    subject: str = ""
    """The stream of the job or session that it speaks for."""
    work: str | None = None
    """The run or turn that made it."""
    lane: str = ""
    """The chat, in which order is kept. It is personal, so it is dropped at the end."""
    node: str | None = None
    queued_at: int = 0
    due_at: int = 0
    expires_at: int = 0
    finished_at: int | None = None
    attempts: int = 0
    parts_sent: int = 0
    failures: int = 0
    """Since a part last got through. The back-off grows with these."""
    uncertain: bool = False
    """Some part may have arrived without anyone knowing."""
    in_doubt: bool = False
    """That is so of the next part, which therefore carries the mark."""
    reason: str | None = None
    error: int | None = None
    """The position of the latest event that carries an error."""


class SendFailure(Value):
    error: str
    permanent: bool = False
    retry_after: float | None = None
    uncertain: bool = False
    """The request left and no answer came, so it may have arrived."""


class DeliveryQueued(Event):
    topic = "delivery.queued"
    private = ("target", "text")
    folds_text = True
    kind: Kind
    platform: str
    subject: str
    work: str | None = None
    expires_at: int
    target: Address | None = None
    text: str = ""

    def changes(self, delivery: Delivery, record: Record) -> Changes:
        return {
            "kind": self.kind,
            "platform": self.platform,
            "subject": self.subject,
            "work": self.work,
            "lane": self.target.chat if self.target else "",
            "queued_at": record.at,
            "expires_at": self.expires_at,
        }


class DeliveryAttempted(Event):
    topic = "delivery.attempted"
    node: str

    def changes(self, delivery: Delivery, record: Record) -> Changes:
        return {"node": self.node, "attempts": delivery.attempts + 1}


class DeliveryPartSent(Event):
    """A long text goes in parts, and a retry goes on from the first that is missing."""

    topic = "delivery.part_sent"
    parts_sent: int

    def changes(self, delivery: Delivery, record: Record) -> Changes:
        return {"parts_sent": self.parts_sent, "failures": 0, "in_doubt": False}


class DeliveryDeferred(Event):
    topic = "delivery.deferred"
    private = ("error",)
    retry_at: int
    uncertain: bool = False
    error: str = ""

    def changes(self, delivery: Delivery, record: Record) -> Changes:
        doubt = _DOUBT if self.uncertain else {}
        return {"due_at": self.retry_at, "failures": delivery.failures + 1, "error": record.position, **doubt}


class DeliveryHeld(Event):
    """It came out of a backup, and may have been sent since that was made."""

    topic = "delivery.held"

    def changes(self, delivery: Delivery, record: Record) -> Changes:
        return _DOUBT


class DeliveryReleased(Event):
    topic = "delivery.released"
    expires_at: int

    def changes(self, delivery: Delivery, record: Record) -> Changes:
        return {"due_at": 0, "expires_at": self.expires_at}


class DeliveryEnd(Event):
    def changes(self, delivery: Delivery, record: Record) -> Changes:
        return {"lane": "", "finished_at": record.at}


class DeliverySent(DeliveryEnd):
    topic = "delivery.sent"


class DeliveryExpired(DeliveryEnd):
    topic = "delivery.expired"


class DeliveryFailed(DeliveryEnd):
    topic = "delivery.failed"
    private = ("error",)
    reason: Literal["rejected", "uncertain", "dropped"]
    error: str = ""

    def changes(self, delivery: Delivery, record: Record) -> Changes:
        return {**super().changes(delivery, record), "reason": self.reason, "error": record.position}


DELIVERY = Machine(
    "delivery",
    Delivery,
    {
        NEW: to(pending=[DeliveryQueued]),
        "pending": to(
            sending=[DeliveryAttempted], held=[DeliveryHeld], failed=[DeliveryFailed], expired=[DeliveryExpired]
        ),
        "sending": to(
            sending=[DeliveryPartSent],
            pending=[DeliveryDeferred],
            held=[DeliveryHeld],
            delivered=[DeliverySent],
            failed=[DeliveryFailed],
        ),
        "held": to(pending=[DeliveryReleased], failed=[DeliveryFailed]),
        "delivered": {},
        "failed": {},
        "expired": {},
    },
)


def attempt(delivery: Delivery, node: str, now: int) -> list[Event]:
    if delivery.status != "pending":
        return []
    if now >= delivery.expires_at:
        return [DeliveryExpired()]
    return [DeliveryAttempted(node=node)] if delivery.due_at <= now else []


def fail(delivery: Delivery, failure: SendFailure, now: int, backoff: float, max_backoff: float) -> list[Event]:
    if failure.permanent:
        return [DeliveryFailed(reason="rejected", error=failure.error)]
    if failure.uncertain and delivery.in_doubt:
        return [
            DeliveryFailed(reason="uncertain", error=f"{failure.error}; it may have arrived, so it is not sent again")
        ]
    wait = max(min(backoff * 2 ** min(delivery.failures, 30), max_backoff), failure.retry_after or 0)
    retry_at = min(now + micros(min(wait, 1e9)), delivery.expires_at)
    return [DeliveryDeferred(retry_at=retry_at, uncertain=failure.uncertain, error=failure.error)]


def interrupt(delivery: Delivery, now: int) -> list[Event]:
    return fail(delivery, SendFailure(error="the sender stopped in mid-send", uncertain=True), now, 0, 0)


def release(delivery: Delivery, expires_at: int) -> list[Event]:
    if delivery.status != "held":
        raise Refused(f"delivery {delivery.id} is {delivery.status}, and only a held one can be released")
    return [DeliveryReleased(expires_at=expires_at)]


def drop(delivery: Delivery) -> list[Event]:
    if delivery.status not in UNSENT:
        raise Refused(f"delivery {delivery.id} has already ended as {delivery.status}")
    return [DeliveryFailed(reason="dropped", error="dropped on request")]


def shorten(text: str, most: int) -> str:
    """The head and the tail, where a report's summary and a program's error are."""
    if len(text) <= most:
        return text
    half = most // 2
    note = f"[{len(text) - 2 * half} characters are left out here (delivery.max_characters). The store has them all.]"
    return f"{text[:half]}\n{note}\n{text[-half:]}"


def is_silent(text: str) -> bool:
    """Whether a result asks not to be delivered. A mention in the middle does not count."""
    text = text.strip()
    edges = (text.partition("\n")[0], text.rpartition("\n")[2])
    return not text or text[:8].upper() == "[SILENT]" or any(_SILENCE.fullmatch(line) for line in edges)


def resolve(targets: Sequence[str], origin: Address | None, homes: Mapping[str, str]) -> list[Address]:
    """The chats that a job's targets mean right now. `homes` has each platform's home channel."""
    channels = {platform: read_target(f"{platform}:{chat}") for platform, chat in homes.items()}
    found: list[Address] = []
    for target in map(read_target, targets):
        if target.platform == "origin":
            found += [origin] if origin else list(channels.values())[:1]
        elif target.platform == "all":
            found += channels.values()
        elif target.chat_id:
            found.append(target)
        else:
            found.append(
                origin if origin and origin.platform == target.platform else channels.get(target.platform, target)
            )
    return list({str(address): address for address in found if address.platform not in READ_BACK}.values())
