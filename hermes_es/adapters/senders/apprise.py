"""Apprise, which reaches mail, push services and a hundred others, each by a URL."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import SecretStr

from hermes_es.adapters.threads import in_own_thread
from hermes_es.adapters.unlogged import unlogged
from hermes_es.domain.address import Address
from hermes_es.domain.delivery import SendFailure


@dataclass(frozen=True)
class AppriseSender:
    urls: Mapping[str, SecretStr]
    timeout_seconds: float

    def split(self, text: str) -> list[str]:
        return [text]  # Apprise knows each service's limit

    async def send(self, target: Address, text: str, key: str) -> SendFailure | None:
        return await in_own_thread(self._notify, target.chat_id or "default", text)

    def _notify(self, name: str, text: str) -> SendFailure | None:
        try:
            import apprise
        except ImportError:
            return SendFailure(error="Apprise is not installed; install hermes-es[apprise]")
        with unlogged():
            service = apprise.Apprise.instantiate(self.urls[name].get_secret_value()) if name in self.urls else None
        if service is None:
            return SendFailure(error=f"the setting apprise.{name} is missing, or is no Apprise URL", permanent=True)
        service.overflow_mode = apprise.OverflowMode.SPLIT
        if service.socket_read_timeout == apprise.URLBase.socket_read_timeout:  # the URL has no `rto` of its own
            service.socket_read_timeout = self.timeout_seconds
        began = time.monotonic()
        if apprise.Apprise(service).notify(text, body_format=apprise.NotifyFormat.TEXT):
            return None
        return SendFailure(
            error=f"Apprise could not notify {name}; its reason is in the service's log",
            uncertain=time.monotonic() - began >= service.socket_read_timeout,  # the only sign of a missing answer
        )
