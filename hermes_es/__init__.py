"""hermes-es: an event-sourced scheduler and chat gateway for AI agents. Start with `connect`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hermes_es.api import AsyncConnection, Connection, connect, connect_async
    from hermes_es.domain.errors import HermesError, Invalid, NotFound, QueueFull, Refused, StoreError, TooLarge
    from hermes_es.domain.run import Outcome
    from hermes_es.ports import Request

__all__ = [
    "AsyncConnection",
    "Connection",
    "HermesError",
    "Invalid",
    "NotFound",
    "Outcome",
    "QueueFull",
    "Refused",
    "Request",
    "StoreError",
    "TooLarge",
    "connect",
    "connect_async",
]
_MODULES = {"Outcome": "domain.run", "Request": "ports"} | dict.fromkeys(
    ("AsyncConnection", "Connection", "connect", "connect_async"), "api"
)


def __getattr__(name: str) -> object:
    """Load on first use, so that the command line and the pytest plugin start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'hermes_es' has no attribute {name!r}")
    return getattr(import_module(f"hermes_es.{_MODULES.get(name, 'domain.errors')}"), name)
