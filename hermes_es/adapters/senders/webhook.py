"""Webhooks, signed as the Standard Webhooks specification says, so that any of its libraries can verify them."""

import hmac
import time
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

import orjson

from hermes_es.adapters.senders import web
from hermes_es.domain.address import Address
from hermes_es.domain.delivery import SendFailure
from hermes_es.domain.notices import DUPLICATE
from hermes_es.settings.delivery import Webhook, signing_key


@dataclass(frozen=True)
class WebhookSender:
    endpoints: Mapping[str, Webhook]
    timeout: float

    def split(self, text: str) -> list[str]:
        return [text]

    async def send(self, target: Address, text: str, key: str) -> SendFailure | None:
        name = target.chat_id or "default"
        if name not in self.endpoints:
            return SendFailure(error=f"there is no [webhooks.{name}] in the settings", permanent=True)
        endpoint, service, sent_at = self.endpoints[name], f"the webhook {name}", str(int(time.time()))
        unmarked = text.removeprefix(DUPLICATE + "\n")
        body = orjson.dumps({"type": "message", "data": {"text": unmarked, "possible_duplicate": unmarked != text}})
        headers = {
            "webhook-id": key,
            "webhook-timestamp": sent_at,
            "webhook-signature": sign(signing_key(endpoint.secret), key, sent_at, body),
        }
        url = endpoint.url.get_secret_value()
        answer = await web.post(service, url, body, headers, self.timeout, (urlsplit(url).path, urlsplit(url).query))
        if isinstance(answer, SendFailure):
            return answer
        return None if 200 <= answer.status < 300 else answer.failure()


def sign(key: bytes, id: str, sent_at: str, body: bytes) -> str:
    return "v1," + b64encode(hmac.digest(key, f"{id}.{sent_at}.".encode() + body, "sha256")).decode()
