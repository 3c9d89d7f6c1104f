"""Playing a scenario once for each place where it can crash."""

from collections.abc import Callable
from typing import Any

from hermes_es.testing.world import World

Play = Callable[[World], object]


def every_crash_point(scenario: Play, then: Play | None = None, config: str = "", **options: Any) -> list[str]:
    """Crash before and after each commit and effect in turn, restart, settle, and check the invariants.

    `then` makes further assertions on each settled world. The other arguments are `World`'s. Returns the points.
    """

    def play(number: int) -> list[str]:
        with World(config, **options) as world:
            world.at_point(number)
            scenario(world)
            passed = world.points[:]
            world.check()
            if then:
                then(world)
        return passed

    points = play(0)
    for number, point in enumerate(points, 1):
        try:
            play(number)
        except Exception as error:
            error.add_note(f"with a crash {point}. To see it alone, call `world.at_point({number})` first.")
            raise
    return points
