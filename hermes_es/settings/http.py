"""Settings of the HTTP API and of Chronos."""

from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr, StringConstraints

from hermes_es.settings.table import BaseUrl, Bearer, Count, Positive, Table


def _strong(token: SecretStr) -> SecretStr:
    if len(token) < 16:
        raise ValueError("a token has at least 16 characters; `openssl rand -hex 24` makes one")
    return token


Port = Annotated[int, Field(ge=0, le=65535)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Secret = Annotated[Bearer, AfterValidator(_strong)]


class Token(Table):
    token: Secret
    """At least 16 characters."""
    read_only: bool = False
    """For auditors."""


class Http(Table):
    host: str = "127.0.0.1"
    """There is no TLS, so beyond loopback the token travels in the clear."""
    port: Port = 8643
    """0 takes any free one."""
    tokens: dict[Name, Token] = Field(default_factory=dict)
    """More tokens, beside the one in the home. Each one's name is the actor of the events that it causes."""
    request_bytes: Count | None = None
    """The largest body. By default `limits.message_bytes`, and 64 KiB for the JSON around the message."""
    idle_seconds: Positive = 5
    """How long `serve --exit-when-idle` stays after its last work. Too low, and it is started for every request."""


class TimerAgent(Table):
    """An agent that may arm timers here. The audience of its fire tokens is `agent:<its name>`."""

    token: Secret
    """What that agent has as `chronos.token`."""
    callback_urls: Annotated[tuple[BaseUrl, ...], Field(min_length=1)]
    """The only addresses that its timers may call."""


class Timer(Table):
    """The timer's half: `hermes-es chronos serve`."""

    host: str = "127.0.0.1"
    """Where the timer listens."""
    port: Port = 8644
    """0 takes any free one."""
    url: BaseUrl = ""
    """The address that agents have as their `portal_url`, and so the issuer. By default the one that it listens on."""
    agents: dict[Name, TimerAgent] = Field(default_factory=dict)
    max_backoff_seconds: Positive = 60
    """The longest wait between tries of a callback."""


class Chronos(Table):
    """The agent's half, with Hermes's keys."""

    portal_url: BaseUrl = ""
    """The timer's address, which is also the issuer of fire tokens."""
    callback_url: BaseUrl = ""
    """This service's address, as the timer reaches it."""
    expected_audience: str = ""
    """`agent:` and this agent's name at the timer."""
    nas_jwks_url: str = ""
    """The address of a JWKS, or a public key in PEM."""
    token: Bearer | None = None
    """For calls to the timer."""
    misfire_grace_seconds: Positive = 600
    """A running service fires a slot by itself once its fire is this late."""
    timer: Timer = Timer.model_construct()

    def lacks(self, *keys: str) -> str:
        """The names of those that are not set."""
        return ", ".join(f"chronos.{key}" for key in keys if not getattr(self, key))

    @property
    def unset(self) -> str:
        """What is still needed before timers are armed."""
        return self.lacks("portal_url", "callback_url", "token", "expected_audience", "nas_jwks_url")

    @property
    def arms_timers(self) -> bool:
        return not self.unset

    @property
    def takes_fires(self) -> bool:
        return bool(self.expected_audience and self.nas_jwks_url)
