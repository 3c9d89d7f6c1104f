"""Each call is written once, and is blocking or awaited according to the door that it is reached through."""

import time
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Concatenate, Generic, NamedTuple, Protocol, TypeVar, overload

from hermes_es.api.wiring import Wiring
from hermes_es.domain.machine import P
from hermes_es.store.reader import Reader
from hermes_es.store.transaction import Command, T, Transaction


class Blocking: ...


class Awaited: ...


Mode = TypeVar("Mode", Blocking, Awaited)
_POLL_SECONDS = 0.02


class Look(NamedTuple):
    """One look at something that is being waited for."""

    value: Any
    done: bool
    stream: str


class Door(Protocol):
    actor: str

    def write(self, command: Command[Any]) -> Any: ...

    def call(self, function: Callable[[], Any]) -> Any:
        """Run something that blocks."""

    def until(self, look: Callable[[], Look], timeout: float | None) -> Any: ...


class BlockingDoor:
    def __init__(self, wiring: Wiring, actor: str) -> None:
        self.actor = actor
        self._store = wiring.store

    def write(self, command: Command[T]) -> T:
        return self._store.execute(command, self.actor)

    def call(self, function: Callable[[], T]) -> T:
        return function()

    def until(self, look: Callable[[], Look], timeout: float | None) -> Any:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not (seen := look()).done and (deadline is None or time.monotonic() < deadline):
            time.sleep(_POLL_SECONDS)
        return seen.value


class TransactionDoor(BlockingDoor):
    """Calls made inside a command that is already running, so that they commit together with it."""

    def __init__(self, wiring: Wiring, tx: Transaction) -> None:
        super().__init__(wiring, tx.actor)
        self._tx = tx

    def write(self, command: Command[T]) -> T:
        return command(self._tx)


class Calls(Generic[Mode]):
    """A group of calls, such as `es.jobs`."""

    def __init__(self, wiring: Wiring, door: Door) -> None:
        self._wiring = wiring
        self._door = door

    def _execute(self, command: Command[T]) -> T:
        """For procedures, which always run where they may block."""
        return self._wiring.store.execute(command, self._door.actor)

    def _read(self, question: Callable[[Reader], T]) -> T:
        with self._wiring.store.read() as db:
            return question(db)


class Call(Generic[P, T]):
    def __init__(self, function: Callable[..., Any], method: Callable[..., Any]) -> None:
        self._method = wraps(function)(method)

    def __set_name__(self, owner: type, name: str) -> None:
        setattr(owner, name, self._method)  # at run time it is a plain method; this class only gives it its types

    @overload
    def __get__(self, calls: Calls[Blocking], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, calls: Calls[Awaited], owner: type) -> Callable[P, Awaitable[T]]: ...
    def __get__(self, calls: Calls[Any], owner: type) -> Any:
        return self._method.__get__(calls, owner)


def command(function: Callable[Concatenate[Any, Transaction, P], T]) -> Call[P, T]:
    """A call that is one transaction."""
    return Call(
        function, lambda self, /, *args, **kwargs: self._door.write(lambda tx: function(self, tx, *args, **kwargs))
    )


def query(function: Callable[Concatenate[Any, Reader, P], T]) -> Call[P, T]:
    """A call that reads one snapshot."""

    def method(self: Calls[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._door.call(lambda: self._read(lambda db: function(self, db, *args, **kwargs)))

    return Call(function, method)


def procedure(function: Callable[Concatenate[Any, P], T]) -> Call[P, T]:
    """A call that takes several steps, or has effects."""
    return Call(function, lambda self, /, *args, **kwargs: self._door.call(lambda: function(self, *args, **kwargs)))


def waiting(function: Callable[[Any, Reader, str], tuple[T, bool, str]]) -> Call[..., T]:
    """A call that takes an id and a `timeout` in seconds. It answers once that is final, or time is up."""

    def method(self: Calls[Any], id: str, timeout: float | None = None) -> Any:
        return self._door.until(lambda: Look(*self._read(lambda db: function(self, db, id))), timeout)

    return Call(function, method)
