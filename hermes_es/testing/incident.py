"""Replaying a recorded incident: its history goes into an empty store, and the real recovery code judges it again."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from hermes_es.commands import recovery
from hermes_es.domain.liveness import Evidence
from hermes_es.domain.machine import Record
from hermes_es.domain.times import Moment
from hermes_es.store.store import Store
from hermes_es.store.transaction import Transaction
from hermes_es.testing.world import World
from projections import EVENTS, VIEWS_OF

Line = tuple[int, str, str, dict[str, Any]]
"""An event of the history: its time, stream, type and data."""
Verdict = tuple[str, str, dict[str, Any]]
"""An event that recovery wrote: its stream, type and public data."""
VERDICTS = (
    *("node.lost", "node.stopped", "run.unknown"),
    *("turn.interrupted", "turn.failed", "session.resume_pending", "session.suspended"),
)
_UNRECORDED = {"owner": "alive", "proof": "no verdict was recorded against it"}


class _SetClock:
    moment = Moment(0, "", 0)

    def now(self, shared: int | None = None) -> Moment:
        return self.moment


def replay(
    history: Sequence[Line],
    *,
    clock: tuple[int, str, int],
    evidence: Mapping[str, Mapping[str, Any]],
    config: str = "",
    stopping: tuple[str, bool] | None = None,
) -> list[Verdict]:
    """The verdicts of a sweep at `clock` (time, boot id and monotonic reading), given each node's `evidence`.

    With `stopping` (a node, and whether it was a restart), those of that node's clean stop instead.
    """

    def recover(tx: Transaction) -> list[Verdict]:
        if stopping:
            recovery.stop(tx, stopping[0], restart=stopping[1])
        else:
            recovery.sweep(tx, lambda node: Evidence.model_validate(evidence.get(node.id, _UNRECORDED)))
        return verdicts(tx.appended)

    with World(config) as world:
        time = _SetClock()
        store = Store(world.database, world.settings, time)
        for at, lines in groupby(history, key=lambda line: line[0]):
            time.moment = Moment(at, "", 0)
            store.execute(partial(_load, list(lines)), "replay")
        time.moment = Moment(*clock)
        return store.execute(recover, "replay")


def verdicts(records: Sequence[Record]) -> list[Verdict]:
    return [
        (stream, event.topic, event.model_dump(mode="json", exclude=set(event.private), exclude_defaults=True))
        for _, stream, *_, event in records
        if event.topic in VERDICTS
    ]


def _load(lines: Sequence[Line], tx: Transaction) -> None:
    for _, stream, topic, data in lines:
        kind = EVENTS[topic]
        tx.append(next(view for view in VIEWS_OF[kind] if view.machine), stream, kind.model_validate(data))
