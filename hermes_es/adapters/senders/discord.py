"""Discord's bot API."""

import re
from dataclasses import dataclass

import orjson
from pydantic import SecretStr

from hermes_es.adapters.senders import parts, web
from hermes_es.domain.address import Address
from hermes_es.domain.delivery import SendFailure
from hermes_es.domain.machine import derive_id

_LIMIT = 2000
_SUPPRESS_EMBEDS = 4
_LINK_OR_MARKUP = re.compile(
    r"(https?://[^\s<]*[^\s<.,:;\"')\]])|[\\*_~`|<\[\]]|^ *[#>-]|^ *[0-9]+\.(?= )", re.MULTILINE
)


@dataclass(frozen=True)
class DiscordSender:
    base_url: str
    token: SecretStr
    timeout: float

    def split(self, text: str) -> list[str]:
        return parts.split(text, _LIMIT, lambda part: len(_escape(part)))

    async def send(self, target: Address, text: str, key: str) -> SendFailure | None:
        channel = target.thread_id or target.chat_id  # a thread is a channel of its own
        if not re.fullmatch("[0-9]+", channel):
            error = "a Discord target is discord:CHANNEL_ID, in digits, unless delivery.home.discord is set"
            return SendFailure(error=error, permanent=True)
        message = {
            "content": _escape(text),
            "allowed_mentions": {"parse": []},
            "flags": _SUPPRESS_EMBEDS,
            "nonce": derive_id(key),  # at most 25 characters; for some minutes Discord drops a repeat
            "enforce_nonce": True,
        }
        token = self.token.get_secret_value()
        headers = {"Authorization": f"Bot {token}", "User-Agent": "DiscordBot (hermes-es, 1)"}
        url = f"{self.base_url.rstrip('/')}/channels/{channel}/messages"
        answer = await web.post("Discord", url, orjson.dumps(message), headers, self.timeout, (token,))
        if isinstance(answer, SendFailure):
            return answer
        if answer.is_api_success:
            return None
        return answer.failure(answer.fields.get("message"), answer.fields.get("retry_after"))


def _escape(text: str) -> str:
    """Discord has no plain-text mode. It reads no markup inside a link, where a backslash would change the address."""
    return _LINK_OR_MARKUP.sub(lambda found: found[1] or f"{found[0][:-1]}\\{found[0][-1]}", text)
