"""The production runtime in a scripted world, for replaying crashes in tests. Start with `World`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hermes_es.testing.checks import Violation
    from hermes_es.testing.crashpoints import every_crash_point
    from hermes_es.testing.incident import replay
    from hermes_es.testing.simulator import Scenario, simulate
    from hermes_es.testing.world import World

__all__ = ["Scenario", "Violation", "World", "every_crash_point", "replay", "simulate"]
_MODULES = {
    "Scenario": "simulator",
    "Violation": "checks",
    "World": "world",
    "every_crash_point": "crashpoints",
    "replay": "incident",
    "simulate": "simulator",
}


def __getattr__(name: str) -> object:
    """Load on first use: pytest imports this package in every project where hermes-es is installed."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
