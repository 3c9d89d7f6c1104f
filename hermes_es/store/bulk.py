"""Making very many objects at once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause the cycle collector. Rows and events hold no cycles, and searching them for some can double the time."""
    if collecting := gc.isenabled():  # of threads that overlap, only one that will enable it may disable it
        gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
