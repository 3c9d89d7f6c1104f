"""A write, its `Idempotency-Key` and its answer, as one transaction."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fastapi import Response

from hermes_es.api.calls import Blocking, TransactionDoor
from hermes_es.api.connection import Api
from hermes_es.domain.machine import derive_id
from hermes_es.domain.request import KeyedRequest, RequestAnswered
from hermes_es.http.problems import Problem
from hermes_es.http.site import Site
from hermes_es.store import log
from hermes_es.store.reader import Reader
from hermes_es.store.transaction import Transaction
from projections.requests import REQUESTS
from projections.view import R, View

T = TypeVar("T")


@dataclass(frozen=True)
class Answer(Generic[T]):
    """How to answer a write from facts that hold nobody's text, so that `forget` has nothing to miss."""

    facts: Callable[[Reader, Any], dict[str, Any]]
    """Taken from what the call returned."""
    render: Callable[..., T]
    """Takes the views as the write left them, and the facts as keywords."""


def row_answer(view: View[R], report: Callable[[Reader, R], T]) -> Answer[T]:
    """The answer to a call that reports on one stream."""
    return Answer(
        lambda db, result: {"stream": db.record(result.position, log.NO_TEXT).stream},
        lambda db, stream: report(db, db.need(view, stream)),
    )


OK: Answer[dict[str, bool]] = Answer(lambda db, result: {}, lambda db: {"ok": True})


@dataclass(frozen=True)
class Writer:
    site: Site
    actor: str
    key: str | None
    request: bytes
    """The method, the address and the body."""
    response: Response

    async def __call__(self, change: Callable[[Api[Blocking]], object], answer: Answer[T]) -> T:
        """Make a change, which may be several calls. A refusal is not remembered: it changed nothing."""
        id = derive_id("request", self.actor, self.key)
        fingerprint = hashlib.sha256(f"{self.key}\n".encode() + self.request).hexdigest()[:32] if self.key else ""

        def command(tx: Transaction) -> T | KeyedRequest:
            if self.key and (earlier := tx.get(REQUESTS, id)):
                return earlier
            facts = answer.facts(tx, change(Api(self.site.wiring, TransactionDoor(self.site.wiring, tx))))
            if self.key:
                tx.append(REQUESTS, id, RequestAnswered(fingerprint=fingerprint, facts=facts))
            return answer.render(tx, **facts)

        result = await self.site.feed.submit(command, self.actor)
        if not isinstance(result, KeyedRequest):
            return result
        if result.fingerprint != fingerprint:
            raise Problem(422, "key_reused", "that Idempotency-Key was used for a different request")
        self.response.headers["Idempotent-Replayed"] = "true"
        return await asyncio.to_thread(self._replay, result.opened, answer)

    def _replay(self, position: int, answer: Answer[T]) -> T:
        with self.site.wiring.store.read() as db:
            return answer.render(db.at(position), **db.event(position, RequestAnswered).facts)
