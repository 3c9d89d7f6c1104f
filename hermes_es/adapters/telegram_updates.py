"""What people write to a Telegram bot, fetched by long polling."""

import logging
import re
from typing import Any, NamedTuple

import httpx

from hermes_es.adapters.unlogged import unlogged
from hermes_es.domain.address import Address
from hermes_es.domain.errors import HermesError

logger = logging.getLogger("hermes_es")
POLL_SECONDS = 30
_GENERAL_TOPIC = 1
_ATTACHMENTS = ("photo", "voice", "audio", "video", "video_note", "document", "sticker", "location", "contact", "poll")
_BAD_TOKEN = "the bot token was refused; check telegram.token, or TELEGRAM_BOT_TOKEN"
_CAUSES = {401: _BAD_TOKEN, 404: _BAD_TOKEN, 409: "another program polls with this token, or the bot has a webhook"}


class TelegramError(HermesError):
    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Incoming(NamedTuple):
    source: Address
    id: str
    text: str
    """Empty if there is only an attachment."""


class Updates:
    """Asking for the next batch is what confirms the last one to Telegram, which offers it until then."""

    def __init__(self, client: httpx.AsyncClient, base_url: str, token: str) -> None:
        self._client = client
        self._url = f"{base_url.rstrip('/')}/bot{token}"
        self._bot: dict[str, Any] = {}
        self._offset: dict[str, int] = {}

    async def next(self) -> list[Incoming]:
        self._bot = self._bot or await self._call("getMe")
        updates = await self._call("getUpdates", timeout=POLL_SECONDS, allowed_updates=["message"], **self._offset)
        messages: list[Incoming] = []
        for update in updates:
            try:
                messages += filter(None, [self._read(update)])
            except (LookupError, TypeError, AttributeError, ValueError) as error:  # or it would block all after it
                logger.error("Telegram: update %s is unreadable (%s)", update["update_id"], type(error).__name__)
        # An offset is not kept once it has done its work: after a quiet week, the ids start again anywhere.
        self._offset = {"offset": updates[-1]["update_id"] + 1} if updates else {}
        return messages

    async def _call(self, method: str, **params: object) -> Any:
        try:
            with unlogged():
                response = await self._client.post(f"{self._url}/{method}", json=params, timeout=POLL_SECONDS + 15)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise TelegramError(f"cannot be reached: {error!r}") from None
        try:
            answer = response.json()
        except ValueError:
            answer = {"description": "the answer is not JSON"}
        if answer.get("ok"):
            return answer["result"]
        cause = _CAUSES.get(response.status_code) or answer.get("description")
        retry_after = answer.get("parameters", {}).get("retry_after", 0)
        raise TelegramError(f"{cause} (HTTP {response.status_code})", retry_after)

    def _read(self, update: dict[str, Any]) -> Incoming | None:
        """None for what nobody said to this bot: edits, joins, channel posts and commands for other bots."""
        message = update.get("message", {})
        text = message.get("text") or message.get("caption") or ""
        attached = next((kind for kind in _ATTACHMENTS if kind in message), None)
        addressee = re.match(r"/\w+@(\w+)", text)
        if "from" not in message or not (text or attached):
            return None
        if addressee and addressee[1].lower() != self._bot["username"].lower():
            return None
        if text and attached:
            text += f"\n\n[Note: the {attached} that came with this message could not be passed on.]"
        id = f"{self._bot['id']}:{message['message_id']}"  # a person's chats with two bots have the same chat id
        return Incoming(source_of(message), id, text.encode(errors="replace").decode())


def source_of(message: dict[str, Any]) -> Address:
    """As in Hermes: a forum's topics are threads, General included, and a chain of replies is not."""
    chat, thread = message["chat"], message.get("message_thread_id", "")
    if chat.get("is_forum"):
        thread = thread or _GENERAL_TOPIC
    elif not message.get("is_topic_message"):
        thread = ""
    return Address(
        platform="telegram",
        chat_id=chat["id"],
        chat_type="dm" if chat["type"] == "private" else "group",
        thread_id=thread,
        user_id=message["from"]["id"],
    )
