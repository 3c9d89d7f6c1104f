"""Settings of the outbox, the alerts and the chat platforms."""

import re
from base64 import b64decode
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr, StringConstraints

from hermes_es.domain.address import read_target
from hermes_es.domain.jobspec import Targets
from hermes_es.settings.table import BaseUrl, Positive, Table

_LEAST_KEY_BYTES = 24


def signing_key(secret: SecretStr) -> bytes:
    with suppress(ValueError):
        if len(key := b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)) >= _LEAST_KEY_BYTES:
            return key
    raise ValueError(
        f"it must be whsec_ and at least {_LEAST_KEY_BYTES} bytes in base64: echo whsec_$(openssl rand -base64 32)"
    )


def _url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+\S*", url):
        raise ValueError("it must be an http:// or https:// URL")
    return url


def _token(token: SecretStr) -> SecretStr:
    """It goes into a path or a header. A line end that came with it from a file is dropped."""
    text = token.get_secret_value().strip()
    if not re.fullmatch(r"[\w:.+=-]+", text, re.ASCII):
        raise ValueError("it must be the bot's token alone, with no spaces")
    return SecretStr(text)


def _homes(homes: dict[str, str]) -> dict[str, str]:
    """A bad one must be found now, and not when a run's end is being recorded."""
    return {read_target(f"{platform}:{chat}").platform: chat for platform, chat in homes.items()}


Token = Annotated[SecretStr, AfterValidator(_token)]


class Delivery(Table):
    home: Annotated[dict[str, str], AfterValidator(_homes)] = Field(default_factory=dict)
    """Each platform's home channel, for targets that name no chat."""
    timeout_seconds: Positive = 25
    """For one request. Above `recovery.drain_seconds`, a stop can cut a send short."""
    backoff_seconds: Positive = 2
    """The wait before the first retry. It doubles each time."""
    max_backoff_seconds: Positive = 600
    """The longest wait, unless the platform asks for more."""
    expire_seconds: Positive = 86400
    """A text that has not gone by then is given up, with a record."""
    max_characters: Annotated[int, Field(ge=100)] = 200_000
    """A longer text is cut, and says so. Uncut, a run's output could fill a chat with thousands of messages."""
    wrap: bool = True
    """Put the job's name above its result."""


class Alerts(Table):
    deliver: Targets = ()
    """Where every job's alerts go, besides the job's own targets."""
    overdue_seconds: Positive = 900
    """A slot that is this late raises an alert."""
    remind_seconds: Positive = 86400
    """Repeats of one trouble are folded for this long."""


class Telegram(Table):
    token: Token | None = None
    """The bot's token, from BotFather."""
    base_url: BaseUrl = "https://api.telegram.org"
    """For a Bot API server of your own."""
    allowed_users: tuple[str, ...] = ()
    """The user ids that the bot answers. While it is empty, the bot only sends."""


class Discord(Table):
    token: Token | None = None
    """The bot's token."""
    base_url: BaseUrl = "https://discord.com/api/v10"
    """For a proxy."""


class Webhook(Table):
    url: Annotated[SecretStr, AfterValidator(lambda url: SecretStr(_url(url.get_secret_value())))]
    """Where to POST."""
    secret: Annotated[SecretStr, AfterValidator(lambda secret: signing_key(secret) and secret)]
    """The signing key: `whsec_` and at least 24 bytes in base64."""


class HermesSend(Table):
    platforms: tuple[Annotated[str, StringConstraints(to_lower=True)], ...] = ()
    """These go through `hermes send`, even if they have a sender of their own here."""
    command: Annotated[tuple[str, ...], Field(min_length=1)] = ("hermes",)
    """What comes before `send`."""


class Platforms(Table):
    """The top-level tables that configure senders."""

    telegram: Telegram = Telegram.model_construct()
    discord: Discord = Discord.model_construct()
    webhooks: dict[str, Webhook] = Field(default_factory=dict)
    """The target `webhook:NAME`."""
    apprise: dict[str, SecretStr] = Field(default_factory=dict)
    """A name for each Apprise URL, for the target `apprise:NAME`."""
    hermes_send: HermesSend = HermesSend.model_construct()

    def reaches(self, platform: str) -> bool:
        """Whether a platform has a sender. Replies on any other are only read back."""
        own = {
            "telegram": self.telegram.token,
            "discord": self.discord.token,
            "webhook": self.webhooks,
            "apprise": self.apprise,
        }
        return bool(own.get(platform)) or platform in self.hermes_send.platforms
