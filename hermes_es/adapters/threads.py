"""Calls that may block for long, and so must not take one of the few threads in which the store is read."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def in_own_thread(function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    """The thread cannot be stopped, but it does not hold up a process that is leaving."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def call() -> None:
        try:
            result.set_result(function(*arguments))
        except StopIteration as error:  # which no future can carry
            result.set_exception(RuntimeError(repr(error)))
        except BaseException as error:  # noqa: BLE001  raised again by whoever awaits it
            result.set_exception(error)

    threading.Thread(target=call, name="hermes-es-call", daemon=True).start()
    return asyncio.wrap_future(result)
