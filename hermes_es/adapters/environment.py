"""The environment that jobs and agents get: the service's own, without its secrets."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel, SecretStr

from hermes_es.settings import PREFIX, Settings

_SECRET_NAMES = (
    "TELEGRAM_BOT_TOKEN",
    "DISCORD_BOT_TOKEN",
    "API_SERVER_KEY",
    "NOTIFY_SOCKET",
    "LISTEN_FDS",
    "LISTEN_PID",
)
_DATABASE_NAMES = ("PGPASSWORD", "PGPASSFILE")


def child_environment(environ: Mapping[str, str], settings: Settings, home: Path) -> dict[str, str]:
    """Left out: every setting, the variables that senders read, and any other that holds a configured secret."""
    names = (*_SECRET_NAMES, *(_DATABASE_NAMES if settings.store else ()))
    secrets = [secret for secret in _secrets(settings) if len(secret) >= 8]
    kept = {
        name: value
        for name, value in environ.items()
        if not name.startswith(PREFIX) and name not in names and not any(secret in value for secret in secrets)
    }
    return {**kept, "HERMES_ES_HOME": str(home)}


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel | dict):
        for inner in dict(value).values():
            yield from _secrets(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(inner)
