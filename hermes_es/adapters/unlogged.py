"""Keeping libraries from logging addresses that hold secrets."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_silent = ContextVar("silent", default=False)
for _library in ("httpx", "apprise"):
    logging.getLogger(_library).addFilter(lambda _: not _silent.get())


@contextmanager
def unlogged() -> Iterator[None]:
    """httpx logs each URL, and Apprise each that it cannot read. Other tasks and threads are logged as before."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)
