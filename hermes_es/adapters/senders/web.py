"""One POST, and what its outcome means for a delivery.

Each request has a client of its own. That costs a handshake, and leaves nothing to close when a short-lived node ends.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, NamedTuple

import httpx
import orjson

from hermes_es.adapters.unlogged import unlogged
from hermes_es.domain.delivery import SendFailure

_ANSWER_BYTES = 65536
_NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.LocalProtocolError)
_tls = cache(httpx.create_ssl_context)  # loading the certificates takes longer than a request


class Answer(NamedTuple):
    service: str
    status: int
    retry_after: str
    text: str
    """The start of the body, with the secrets taken out."""

    @property
    def fields(self) -> dict[str, Any]:
        """The body, if it is a JSON object. A proxy's error page is not."""
        with suppress(orjson.JSONDecodeError):
            if isinstance(fields := orjson.loads(self.text), dict):
                return fields
        return {}

    @property
    def is_api_success(self) -> bool:
        """A wrong base URL can lead to a web page, which answers 200 and delivers nothing."""
        return 200 <= self.status < 300 and not self.text.lstrip().startswith("<")

    def failure(self, detail: object = None, wait: object = None) -> SendFailure:
        """Trying again can help only where the fault is the server's, or it asks for patience."""
        said = " ".join(str(detail or self.text).split())[:300]
        return SendFailure(
            error=f"{self.service} answered {self.status}: {said}".rstrip(": "),
            permanent=self.status < 500 and self.status not in (408, 425, 429),
            retry_after=max(_seconds(self.retry_after), _seconds(str(wait))) or None,
        )


async def post(
    service: str, url: str, body: bytes, headers: Mapping[str, str], timeout: float, secrets: Sequence[str]
) -> Answer | SendFailure:
    """Redirects are not followed: they would carry the text to a host that nobody configured."""
    response, content = None, b""
    # Connecting and the handshake give up before the deadline, so that they are not taken for a lost answer.
    client = httpx.AsyncClient(verify=_tls(), timeout=httpx.Timeout(None, connect=timeout / 3))
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", **headers}
    try:
        with unlogged():
            request = client.stream("POST", url, content=body, headers=headers)
            async with client, asyncio.timeout(timeout), request as response:
                async for chunk in response.aiter_raw():
                    if len(content := content + chunk) > _ANSWER_BYTES:
                        break
    except httpx.InvalidURL:
        return SendFailure(error=f"the address of {service} is not a valid URL", permanent=True)
    except _NEVER_LEFT as error:
        return SendFailure(error=_hide(f"cannot reach {service}: {str(error) or type(error).__name__}", secrets))
    except (httpx.HTTPError, TimeoutError) as error:
        if response is None:  # otherwise the status has come, and it decides
            return SendFailure(error=f"{service} gave no answer ({type(error).__name__})", uncertain=True)
    text = _hide(content.decode(errors="replace"), secrets)
    return Answer(service, response.status_code, response.headers.get("Retry-After", ""), text)


def _hide(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***") if len(secret) > 1 else text
    return text


def _seconds(text: str) -> float:
    """A wait, given in seconds or as an HTTP date. One that cannot be read leaves it to the back-off."""
    try:
        seconds = float(text)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(text).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0
    return min(seconds, 1e9) if seconds > 0 else 0
