"""The pytest fixtures. Nothing else of hermes-es is imported until a test asks for one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hermes_es.testing.world import World


@pytest.fixture
def make_world() -> Iterator[Callable[..., "World"]]:
    """Takes the arguments of `hermes_es.testing.World`, and closes what it made when the test ends."""
    from hermes_es.testing.world import World

    def make(*args: Any, **options: Any) -> World:
        return worlds.enter_context(World(*args, **options))

    with ExitStack() as worlds:
        yield make


@pytest.fixture
def world(make_world: Callable[..., "World"]) -> "World":
    """A `hermes_es.testing.World` with the default settings, and no node started yet."""
    return make_world()
