"""Telegram's Bot API."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import orjson
from pydantic import SecretStr

from hermes_es.adapters.senders import parts, web
from hermes_es.domain.address import Address
from hermes_es.domain.delivery import SendFailure

_LIMIT = 4096
_MOST_ENTITIES = 100
_LINK_OR_MENTION = re.compile(r"https?://\S+|(?<!\w)(@\w+)", re.ASCII)


@dataclass(frozen=True)
class TelegramSender:
    base_url: str
    token: SecretStr
    timeout: float

    def split(self, text: str) -> list[str]:
        return parts.split(text, _LIMIT, _units)

    async def send(self, target: Address, text: str, key: str) -> SendFailure | None:
        if not target.chat_id or not re.fullmatch("[0-9]{0,18}", target.thread_id):
            error = "a Telegram target is telegram:CHAT or telegram:CHAT:TOPIC, unless delivery.home.telegram is set"
            return SendFailure(error=error, permanent=True)
        message: dict[str, Any] = {"chat_id": target.chat_id, "text": text}
        message["link_preview_options"] = {"is_disabled": True}
        if entities := _inert_mentions(text):
            message["entities"] = entities
        if target.thread_id not in ("", "1"):  # a forum's General topic is 1, and is reached by naming none
            message["message_thread_id"] = int(target.thread_id)
        token = self.token.get_secret_value()
        url = f"{self.base_url.rstrip('/')}/bot{token}/sendMessage"
        answer = await web.post("Telegram", url, orjson.dumps(message), {}, self.timeout, (token, quote(token)))
        if isinstance(answer, SendFailure):
            return answer
        fields = answer.fields
        if answer.is_api_success and fields.get("ok", True):
            return None
        advice = given if isinstance(given := fields.get("parameters"), dict) else {}
        detail = fields.get("description")
        if moved := advice.get("migrate_to_chat_id"):
            detail = f"{detail}; deliver to telegram:{moved} from now on"
        return answer.failure(detail, advice.get("retry_after"))


def _units(text: str) -> int:
    """UTF-16 units, in which entities are placed. They are never fewer than characters, so the limit holds in both."""
    return len(text.encode("utf-16-le")) // 2


def _inert_mentions(text: str) -> list[dict[str, Any]]:
    """Telegram finds `@name` even in plain text, and notifies that person; but it does not look inside code."""
    spans = [found.span() for found in _LINK_OR_MENTION.finditer(text) if found[1]]
    if len(spans) > _MOST_ENTITIES:
        spans = [(spans[0][0], spans[-1][1])]
    return [{"type": "code", "offset": _units(text[:start]), "length": _units(text[start:end])} for start, end in spans]
