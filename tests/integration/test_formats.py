"""Stored data keeps opening. `tests/formats/N.db` is a store as format N wrote it, and `N.json` what it read as.

Neither file is ever changed. A later version may add fields to what it reads, and must keep every one that is there.
"""

import json
import shutil
from pathlib import Path

import pytest

import hermes_es
from hermes_es.api.upkeep import restore
from hermes_es.store.mapper import FORMAT

FORMATS = Path(__file__).parents[1] / "formats"
_NOT_STORED = {"summary", "subject", "reading", "overdue", "ahead"}


def everything(es, at=None):
    lists = {
        "events": es.events.list(at=at),
        "jobs": es.jobs.list(removed=True, at=at),
        "skips": es.jobs.skips(at=at),
        "runs": es.runs.list(at=at),
        "sessions": es.sessions.list(at=at),
        "queue": es.queue.list(at=at),
        "turns": es.turns.list(at=at),
        "deliveries": es.deliveries.list(at=at),
        "nodes": es.recovery.nodes(at=at),
    }
    return {name: [row.model_dump(mode="json", exclude=_NOT_STORED) for row in rows] for name, rows in lists.items()}


def cut_to(found, known):
    """What was found, without the fields that have been added since."""
    if isinstance(known, dict) and isinstance(found, dict):
        return {key: cut_to(value, known[key]) for key, value in found.items() if key in known}
    if isinstance(known, list) and isinstance(found, list) and len(known) == len(found):
        return list(map(cut_to, found, known))
    return found


@pytest.fixture(params=range(1, FORMAT + 1))
def frozen(request, tmp_path):
    copy = shutil.copy(FORMATS / f"{request.param}.db", tmp_path / "frozen.db")
    return copy, json.loads((FORMATS / f"{request.param}.json").read_text())


def test_a_store_of_each_format_opens_whole_and_can_be_written_to(frozen, home):
    store, known = frozen
    shutil.copy(store, home / "events.db")
    with hermes_es.connect(home) as es:
        assert cut_to(everything(es), known) == known
        es.events.rebuild()
        assert cut_to(everything(es), known) == known
        es.turns.complete(es.turns.next().id, "an answer")
        assert es.events.verify().ok


@pytest.mark.both_databases
def test_a_store_of_each_format_can_be_restored(frozen, home):
    store, known = frozen
    restore(store, home)
    with hermes_es.connect(home) as es:
        assert cut_to(everything(es, at=len(known["events"])), known) == known


def test_format_1_has_every_type_of_event_that_there_was():
    assert len({event["type"] for event in json.loads((FORMATS / "1.json").read_text())["events"]}) == 71
