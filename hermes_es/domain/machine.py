"""What all machines share: events, their envelope, and a transition table that is enforced.

A state is a named tuple that starts with `id, opened, changed, version, status`: the positions of its first and latest
events, how many it has had, and its row in the table. The same tuple is the row of the machine's view.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

from hermes_es.domain.errors import Refused

Changes = dict[str, Any]
NEW = "new"  # the status of a stream with no event yet


class Value(BaseModel):
    """Immutable, validated data. Validators are built on first use, which keeps start-up quick."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Event(Value):
    """A fact. A field's default is part of the stored format, because defaults are left out when storing."""

    topic: ClassVar[str]
    """The stored type name."""
    schema_version: ClassVar[int] = 1
    private: ClassVar[tuple[str, ...]] = ()
    """Fields kept beside the log, where they can be erased. Each then reads as its default."""
    folds_text: ClassVar[bool] = False
    """Whether a view needs the private fields. Replay does not load the others' text."""

    def changes(self, state: Any, record: "Record", /) -> Changes:
        """The fields of the machine's state that this event sets, besides the status."""
        return {}

    @classmethod
    def upcast(cls, data: dict[str, Any], schema_version: int) -> dict[str, Any]:
        """Turn the data of an older schema version into that of the next one."""
        raise NotImplementedError(f"{cls.topic} has no upcast from schema version {schema_version}")


class Record(NamedTuple):
    """An event in its place in the log."""

    position: int
    stream: str
    version: int
    at: int
    actor: str
    command: int
    """The id of the command that wrote it, which is the position of that command's first event."""
    cause: int | None
    event: Event


class Row(Protocol):
    """The part that every state and every view's row has."""

    @property
    def id(self) -> str: ...
    @property
    def opened(self) -> int: ...
    @property
    def changed(self) -> int: ...
    @property
    def version(self) -> int: ...


class State(Row, Protocol):
    @property
    def status(self) -> str: ...
    def __iter__(self) -> Iterator[Any]: ...


S = TypeVar("S", bound=State)
P = ParamSpec("P")


@dataclass(frozen=True)
class Machine(Generic[S]):
    name: str
    initial: Callable[[str], S]
    transitions: Mapping[str, Mapping[type[Event], str]]

    @property
    def events(self) -> list[type[Event]]:
        return list({kind: None for row in self.transitions.values() for kind in row})

    def decide(
        self, state: S, command: Callable[Concatenate[S, P], Sequence[Event]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Sequence[Event]:
        """The events that a command, one of the machine's pure functions, yields; refused unless the table agrees."""
        events = command(state, *args, **kwargs)
        status = state.status
        for event in events:
            status = self._step(state, status, event)
        return events

    def evolve(self, state: S, record: Record) -> S:
        event, status = record.event, state.status
        status = self.transitions[status].get(type(event)) or self._step(state, status, event)
        return advance(state, record, status, event.changes(state, record))

    def _step(self, state: S, status: str, event: Event) -> str:
        try:
            return self.transitions[status][type(event)]
        except KeyError:
            raise Refused(f"{self.name} {state.id} is {status}, so {event.topic} cannot follow") from None


def advance(state: S, record: Record, status: str, changes: Changes) -> S:
    """The state after an event. It is `_replace` in a third of the time, which matters once for every event."""
    kind: Any = type(state)
    values = [*state]
    values[2] = position = record.position
    values[1], values[3], values[4] = values[1] or position, record.version, status
    places = _places(kind)
    for name in changes:
        values[places[name]] = changes[name]
    advanced: S = tuple.__new__(kind, values)
    return advanced


@cache
def _places(kind: Any) -> dict[str, int]:
    return {name: place for place, name in enumerate(kind._fields)}


def to(**targets: Sequence[type[Event]]) -> dict[type[Event], str]:
    """One row of a transition table: for each status that can follow, the events that lead to it."""
    return {kind: status for status, kinds in targets.items() for kind in kinds}


def derive_id(*parts: object) -> str:
    """An opaque id that the same parts always give."""
    return hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=12).hexdigest()
