"""The ways in that the service itself keeps open."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, TypeVar

from hermes_es.commands import deliveries, sessions
from hermes_es.domain.address import Address
from hermes_es.domain.errors import HermesError, Invalid, Refused
from hermes_es.runtime.context import Context, logger
from hermes_es.store.transaction import Transaction

if TYPE_CHECKING:
    from hermes_es.adapters.telegram_updates import Incoming

T = TypeVar("T")
_LONGEST_PAUSE_SECONDS = 60


async def listen(context: Context) -> None:
    """Take messages from each configured platform, until cancelled.

    A bot that may answer nobody does not poll, as that would take the updates from whoever else uses its token.
    """
    telegram = context.settings.telegram
    if telegram.token and telegram.allowed_users:
        token = telegram.token.get_secret_value()
        await _insist(partial(_poll_telegram, context, token), token)
    elif telegram.allowed_users:
        logger.error("Telegram: telegram.allowed_users is set, but there is no telegram.token")


async def _poll_telegram(context: Context, token: str) -> None:
    """Each message is committed before the next poll confirms it. One that is offered again is known by its id."""
    import httpx  # an idle service without a bot does without it

    from hermes_es.adapters.telegram_updates import Updates

    telegram = context.settings.telegram
    async with httpx.AsyncClient() as client:
        updates = Updates(client, telegram.base_url, token)
        while True:
            for message in await _insist(updates.next, token):
                if message.source.user_id in telegram.allowed_users:
                    await _take(context, message)
                else:
                    _mention_stranger(message.source.user_id)


async def _take(context: Context, message: "Incoming") -> None:
    try:
        if not message.text:
            raise Invalid("only text can be read")
        await context.persist(lambda tx: sessions.accept(tx, message.source, message.text, message.id))
    except Refused as refusal:
        await context.persist(partial(_tell, message.source, f"Your message was not accepted: {refusal}."))


def _tell(source: Address, text: str, tx: Transaction) -> None:
    deliveries.tell(tx, sessions.open_conversation(tx, source), "notice", text)


@lru_cache(1024)  # once for each
def _mention_stranger(user: str) -> None:
    logger.warning("Telegram: ignoring user %s, who is not in telegram.allowed_users", user)


async def _insist(step: Callable[[], Awaitable[T]], token: str) -> T:
    """Try until it works. Each new trouble is logged, without the token, and so is its end."""
    pause, last = 0.5, ""
    while True:
        try:
            result = await step()
        except Exception as error:  # noqa: BLE001  nobody awaits this task, so nothing may end it
            trouble = str(error) if isinstance(error, HermesError) else repr(error)
            if trouble != last:
                logger.error("Telegram: %s; trying again", trouble.replace(token, "[token]"))
            await asyncio.sleep(max(pause, getattr(error, "retry_after", 0)))
            pause, last = min(pause * 2, _LONGEST_PAUSE_SECONDS), trouble
        else:
            if last:
                logger.warning("Telegram: working again")
            return result
