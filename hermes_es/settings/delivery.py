"""Settings of the outbox, the alerts and the chat platforms."""

from pydantic import Field, SecretStr

from hermes_es.domain.jobspec import Targets
from hermes_es.settings.table import Positive, Table


class Delivery(Table):
    home: dict[str, str] = Field(default_factory=dict)
    """Each platform's home channel, for targets that name no chat."""
    backoff_seconds: Positive = 2
    max_backoff_seconds: Positive = 600
    expire_seconds: Positive = 86400
    wrap: bool = True
    """Put the job's name above its result."""


class Alerts(Table):
    deliver: Targets = ()
    """Where every job's alerts go, besides the job's own targets."""
    overdue_seconds: Positive = 900
    remind_seconds: Positive = 86400


class Telegram(Table):
    token: SecretStr | None = None
    base_url: str = "https://api.telegram.org"
    allowed_users: tuple[str, ...] = ()
    """The user ids that the bot answers. While it is empty, the bot only sends."""


class Platforms(Table):
    """The top-level tables that configure senders."""

    telegram: Telegram = Telegram.model_construct()

    def reaches(self, platform: str) -> bool:
        """Whether a platform has a sender. Replies on any other are only read back."""
        return platform == "telegram" and self.telegram.token is not None
