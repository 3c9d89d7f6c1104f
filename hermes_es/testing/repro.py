"""Turning an incident in a store into a pytest file that needs no store.

The file holds only what the verdicts depend on, so it stays short however long the log is.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pprint import pformat
from typing import Any, NamedTuple

from hermes_es.domain.errors import NotFound, Refused
from hermes_es.domain.job import Definition, JobCreated
from hermes_es.domain.machine import Record
from hermes_es.domain.node import NodeLost, NodeStopped
from hermes_es.domain.run import RunClaimed, RunUnknown
from hermes_es.domain.session import (
    SESSION,
    MessageAccepted,
    Session,
    SessionResumePending,
    SessionStarted,
    TurnFailed,
    TurnProgressed,
    TurnStarted,
)
from hermes_es.domain.times import SECOND, show_time
from hermes_es.store import log
from hermes_es.store.reader import Reader
from hermes_es.testing.incident import VERDICTS, Line, Verdict, replay, verdicts
from projections import ledger, schedule, sessions
from projections.ledger import RUNS
from projections.recovery import NODES
from projections.schedule import JOBS
from projections.view import find_by_prefix

_PAGE = 1000
_FILE = '''"""An incident of {time}, written by `hermes-es repro`. It fails if recovery comes to judge it otherwise."""

from hermes_es.testing import replay

# Time in microseconds, stream, type, data.
HISTORY = [
{history}]
VERDICTS = [
{verdicts}]


def test_recovery_gives_the_recorded_verdicts():
    found = replay(
        HISTORY,
{options}    )
    assert found == VERDICTS
'''


class Incident(NamedTuple):
    position: int
    """Of the command that holds the verdicts."""
    time: str
    history: list[Line]
    verdicts: list[Verdict]
    options: dict[str, Any]
    """The other arguments of `replay`."""

    def source(self) -> str:
        return _FILE.format(
            time=self.time,
            history="".join(f"    {line!r},\n" for line in self.history),
            verdicts="".join(f"    {verdict!r},\n" for verdict in self.verdicts),
            options="".join(f"        {name}={pformat(value, width=10**6)},\n" for name, value in self.options.items()),
        )

    def holds(self) -> bool:
        """Whether this version's recovery gives the recorded verdicts."""
        return replay(self.history, **self.options) == self.verdicts


def find_incident(db: Reader, id: str, *, keep_text: bool = False) -> Incident:
    """The latest time that recovery judged a run, one of a job's runs, a session, or all the work of a node."""
    verdict = _latest_verdict(db, id)
    command = list(_command(db, verdict))
    if isinstance(verdict.event, NodeLost | NodeStopped):
        subjects = [record.stream for record in command if record.cause and _is_about(db, record, verdict.stream)]
    else:
        subjects = [verdict.stream]
    history = [record for stream in dict.fromkeys(subjects) for record in _leading_up(db, stream, verdict.command)]
    owners = {getattr(record.event, "node", None) for record in history} | {verdict.stream}
    nodes = sorted(node for node in owners if node and db.get(NODES, node))
    history += [record for node in nodes for record in _stream(db, node, verdict.command)]
    judged = [record for record in command if record.stream in {*subjects, *nodes} and record.event.topic in VERDICTS]
    ordered = sorted({record.position: record for record in history}.items())
    return Incident(
        verdict.command,
        show_time(verdict.at, "UTC"),
        [_line(record, keep_text) for _, record in ordered],
        verdicts(judged),
        _circumstances(judged, [record for _, record in ordered]),
    )


def _latest_verdict(db: Reader, id: str) -> Record:
    for find in (_of_job, _of_session, _of_run, _of_node):
        with suppress(NotFound):
            if found := find(db, id):
                return found
            raise Refused(f"recovery has never judged {id!r}, so there is no incident; `hermes-es why` tells its story")
    raise NotFound(f"there is no run, job, session or node {id[:80]!r}")


def _of_job(db: Reader, id: str) -> Record | None:
    judged = "job = ? AND status = 'unknown' AND reason NOT IN ('restored', 'imported') AND source <> 'hermes'"
    runs = db.select(RUNS, judged, (schedule.find(db, id, removed=True).id,), "opened DESC", 1)
    return _of_run(db, runs[0].id) if runs else None


def _of_run(db: Reader, id: str) -> Record | None:
    run = ledger.find(db, id)
    judged = run.status == "unknown" and run.reason not in ("restored", "imported") and run.source != "hermes"
    return db.record(run.ended) if judged and run.ended else None


def _of_session(db: Reader, id: str) -> Record | None:
    stream = sessions.find(db, id)
    version = stream.version + 1
    newest = (
        "originator_id = ? AND originator_version < ? AND topic IN (?, ?) ORDER BY originator_version DESC LIMIT 99"
    )
    while page := log.where(db.sql, newest, (stream.id, version, "session.resume_pending", "turn.failed"), log.NO_TEXT):
        for record in page:
            if not isinstance(record.event, TurnFailed) or record.event.reason == "owner_wedged":
                return record
        version = page[-1].version
    return None


def _of_node(db: Reader, id: str) -> Record | None:
    node = find_by_prefix(db, NODES, id, "node")
    return db.record(node.changed) if node.ended_at else None


def _is_about(db: Reader, record: Record, node: str) -> bool:
    """Whether it is a verdict on something that this node owned."""
    if record.event.topic not in VERDICTS or record.event.topic.startswith("node."):
        return False
    view: Any = RUNS if isinstance(record.event, RunUnknown) else sessions.SESSIONS
    return bool(db.at(record.command - 1).need(view, record.stream).node == node)


def _command(db: Reader, member: Record) -> Iterator[Record]:
    for start in range(member.command, db.position + 1, _PAGE):
        for _, record in sorted(db.records(range(start, start + _PAGE), log.NO_TEXT).items()):
            if record.command != member.command:
                return
            yield record


def _stream(db: Reader, stream: str, before: int) -> Iterator[Record]:
    following = f"originator_id = ? AND originator_version > ? ORDER BY originator_version LIMIT {_PAGE}"
    version = 0
    while (page := log.where(db.sql, following, (stream, version))) and page[0].position < before:
        yield from (record for record in page if record.position < before)
        version = page[-1].version


def _leading_up(db: Reader, stream: str, before: int) -> list[Record]:
    """A run comes with its job as that was defined then. A session is cut where it was last at rest."""
    run = db.get(RUNS, stream)
    if run is None:
        return _since_rest(_stream(db, stream, before), Session(stream))
    defined = db.record(db.at(before - 1).need(JOBS, run.job).defined)
    created = JobCreated.model_construct(**{name: getattr(defined.event, name) for name in Definition.model_fields})
    return [defined._replace(event=created, position=db.need(JOBS, run.job).opened), *_stream(db, stream, before)]


def _since_rest(records: Iterator[Record], state: Session) -> list[Record]:
    kept: list[Record] = []
    rest = 0
    for record in records:
        event = record.event
        busy = state.queue or state.process or state.holds or state.resume_pending or state.restart_count
        if isinstance(event, MessageAccepted) and event.kind != "command" and state.status == "idle" and not busy:
            rest = len(kept)
        elif isinstance(event, TurnStarted) and rest:  # from here on, the session's last node is in what is kept
            started = [earlier for earlier in kept[:rest] if isinstance(earlier.event, SessionStarted)]
            kept, rest = [kept[0], started[-1], *kept[rest:]], 0
        kept.append(record)
        state = SESSION.evolve(state, record)
    return kept


def _line(record: Record, keep_text: bool) -> Line:
    event = record.event
    data = event.model_dump(mode="json", exclude_defaults=True)
    for name in event.private:
        if name in data and (name == "secret" or not keep_text) and isinstance(data.pop(name), str):
            data[name] = f"<{name} {record.position}>"
    return record.at, record.stream, event.topic, data


def _circumstances(judged: Sequence[Record], history: Sequence[Record]) -> dict[str, Any]:
    """The clock, the evidence and the thresholds, all of which the verdicts carry."""
    at = judged[0].at
    options: dict[str, Any] = {"clock": (at, "", 0), "evidence": {}}
    limits: dict[str, float] = {}
    owners = {record.stream: record.event.node for record in history if isinstance(record.event, RunClaimed)}
    for _, stream, *_, event in judged:
        if isinstance(event, NodeLost | RunUnknown) and event.evidence and (node := owners.get(stream, stream)):
            options["evidence"][node] = event.evidence.model_dump(exclude_defaults=True)
        if isinstance(event, RunUnknown):
            options["clock"] = (at, event.boot, event.mono)
        elif isinstance(event, TurnFailed) and event.silence is not None:
            heard = [
                r.event for r in history if r.stream == stream and isinstance(r.event, TurnStarted | TurnProgressed)
            ]
            options["clock"] = (at, heard[-1].boot, heard[-1].mono + event.silence)
        elif isinstance(event, NodeStopped):
            options["stopping"] = (stream, any(getattr(r.event, "reason", "") == "restart_timeout" for r in judged))
        elif isinstance(event, SessionResumePending):
            limits["max_restarts"] = event.max_restarts
            limits |= {} if event.recent is None else {"recent_seconds": event.recent / SECOND}
    if limits:
        options["config"] = "".join(f"recovery.{name} = {value}\n" for name, value in limits.items())
    return options
