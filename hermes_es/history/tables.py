"""What can be exported: the events, and flat tables of runs and turns."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from hermes_es.commands import turns
from hermes_es.domain.machine import Record
from hermes_es.domain.run import Output, Run
from hermes_es.domain.times import SECOND, utc
from hermes_es.history.formats import schema_id
from hermes_es.store.reader import Reader
from projections import EVENTS
from projections.ledger import RUNS
from projections.queue import TURNS
from projections.schedule import JOBS
from projections.sessions import SESSIONS

Row = dict[str, Any]


class Table(NamedTuple):
    columns: Mapping[str, type]
    text_columns: Sequence[str]
    row: Callable[[Reader, Record, bool], Row | None]
    """The row that an event stands for, if any, with or without its text."""
    opening: Sequence[str] = ()
    ending: Sequence[str] = ()
    """With a cursor, a row goes out at the event that ends it, and so only once."""


def lateness(run: Run) -> int | None:
    """How long after its slot a run started. Retries and backfills are late on purpose."""
    on_time = run.attempt == 1 and run.source != "backfill"
    return run.started_at - run.slot if on_time and run.slot and run.started_at else None


def json_schemas() -> dict[str, Any]:
    """For each type of event, the JSON Schema of its `data`. Users' text is marked `x-private`, and may be absent."""
    schemas = {}
    for topic, kind in sorted(EVENTS.items()):
        schema = kind.model_json_schema(mode="serialization")
        for field in kind.private:
            schema["properties"][field]["x-private"] = True
        dialect = "https://json-schema.org/draft/2020-12/schema"
        schemas[topic] = {"$schema": dialect, "$id": schema_id(topic, kind.schema_version), **schema, "title": topic}
    return schemas


def _event(db: Reader, record: Record, text: bool) -> Row:
    event = record.event
    return {
        "position": record.position,
        "stream": record.stream,
        "version": record.version,
        "type": event.topic,
        "schema_version": event.schema_version,
        "at": utc(record.at),
        "actor": record.actor,
        "command": record.command,
        "cause": record.cause,
        "data": event.model_dump(mode="json", exclude=None if text else set(event.private)),
    }


def _run(db: Reader, record: Record, text: bool) -> Row:
    run = db.need(RUNS, record.stream)
    row = _flat(run, _RUN_COLUMNS) | {
        "scheduled_for": None if run.slot is None else utc(run.slot),
        "lateness_seconds": None if (late := lateness(run)) is None else late / SECOND,
        "late_result": run.late,
    }
    if text:
        job = db.need(JOBS, run.job)
        row["job_id"], row["job_name"] = job.ref, job.name
        row["error"] = db.record(run.ended).event.__dict__.get("error") if run.ended else None
        row["output"] = db.event(run.output, Output).output if run.output else None
    return row


def _turn(db: Reader, record: Record, text: bool) -> Row | None:
    turn = db.need(TURNS, record.event.__dict__["turn"])
    if record.position not in (turn.opened, turn.changed):  # it was given up after it had been interrupted
        return None
    session = db.need(SESSIONS, turn.session)
    row = _flat(turn, _TURN_COLUMNS) | {"platform": session.platform, "messages": len(turn.messages)}
    if text:
        end = db.record(turn.changed).event.__dict__
        row["session_key"], row["text"] = session.key, "\n\n".join(turns.texts(db, turn.messages))
        row["reply"], row["error"] = end.get("reply"), end.get("error")
    return row


def _flat(work: Any, columns: Mapping[str, type]) -> Row:
    """The columns that a run or a turn has under the same name, and those that both work out alike."""
    row = {name: getattr(work, name, None) for name in columns}
    row |= {name: utc(value) for name, value in row.items() if value is not None and columns[name] is datetime}
    took = (work.finished_at - work.started_at) / SECOND if work.started_at and work.finished_at else None
    return row | {"position": work.opened, "duration_seconds": took}


def _typed(**names: str) -> dict[str, type]:
    kinds = {"text": str, "times": datetime, "floats": float, "integers": int, "flags": bool}
    return {name: kinds[kind] for kind, listed in names.items() for name in listed.split()}


_RUN_COLUMNS = _typed(
    text="id job status reason source node",
    times="scheduled_for claimed_at started_at finished_at",
    floats="duration_seconds lateness_seconds",
    integers="attempt exit_code input_tokens output_tokens position",
    flags="late_result",
)
_TURN_COLUMNS = _typed(
    text="id session session_id platform status reason resumes node",
    times="started_at finished_at",
    floats="duration_seconds",
    integers="messages input_tokens output_tokens position",
)
_EVENT_COLUMNS: dict[str, type] = {
    "position": int,
    "stream": str,
    "version": int,
    "type": str,
    "schema_version": int,
    "at": datetime,
    "actor": str,
    "command": int,
    "cause": int,
    "data": dict,
}
TABLES = {
    "events": Table(_EVENT_COLUMNS, (), _event),
    "runs": Table(
        _RUN_COLUMNS,
        ("job_id", "job_name", "error", "output"),
        _run,
        ("run.claimed",),
        ("run.completed", "run.failed", "run.unknown"),
    ),
    "turns": Table(
        _TURN_COLUMNS,
        ("session_key", "text", "reply", "error"),
        _turn,
        ("turn.started",),
        ("turn.completed", "turn.failed", "turn.stopped", "turn.interrupted"),
    ),
}
