"""Messages, the queue in which they wait, and the turns that answer them."""

from typing import Any

from pydantic import ConfigDict

from hermes_es.api.queue import MessageReport, Receipt, TurnReport, WaitingReport
from hermes_es.domain.address import Address, Label
from hermes_es.http.params import After, At, Before, Es, Here, Name, Page, Wait, Write, area
from hermes_es.http.writes import Answer
from hermes_es.store.reader import Reader
from projections.queue import MESSAGES
from projections.sessions import SESSIONS

router = area("messages")


class NewMessage(Address):
    model_config = ConfigDict(defer_build=False)
    text: str
    message_id: Label | None = None
    """The platform's own id. A repeat of it in the same chat is ignored."""


def _receipt(db: Reader, id: str, **facts: Any) -> Receipt:
    return Receipt(id=id, session_key=db.need(SESSIONS, db.need(MESSAGES, id).session).key, **facts)


_RECEIPT = Answer(lambda db, receipt: receipt.model_dump(exclude={"session_key"}), _receipt)


@router.post("/messages", status_code=202)
async def send_message(write: Write, body: NewMessage) -> Receipt:
    """The answer comes once the message is on disk."""
    return await write(lambda es: es.queue.send(**dict(body)), _RECEIPT)


@router.get("/messages")
async def list_messages(es: Es, page: Page, session: str, before: Before = None, at: At = None) -> list[MessageReport]:
    """A conversation's messages, newest first."""
    return page.cut(await es.queue.messages(session, before=before, limit=page.limit, at=at), "before")


@router.get("/messages/{id}")
async def get_message(es: Es, site: Here, id: str, wait: Wait = 0, at: At = None) -> MessageReport:
    """What became of it, with the reply once there is one."""
    if wait and at is None:
        async with site.until_closed():
            return await es.queue.wait(id, timeout=wait)
    return await es.queue.get(id, at=at)


@router.get("/queue")
async def list_queue(
    es: Es, page: Page, session: Name = None, after: After = None, at: At = None
) -> list[WaitingReport]:
    """The messages that are waiting for a turn, oldest first."""
    return page.cut(await es.queue.list(session, after=after, limit=page.limit, at=at), "after")


@router.get("/turns")
async def list_turns(
    es: Es, page: Page, session: Name = None, before: Before = None, at: At = None
) -> list[TurnReport]:
    """Newest first."""
    return page.cut(await es.turns.list(session, before=before, limit=page.limit, at=at), "before")
