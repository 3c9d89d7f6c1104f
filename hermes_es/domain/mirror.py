"""Mirroring a Hermes home: what its files say, and the events that bring a run or a session level with that.

Each rule compares a state with Hermes's present word and yields only the difference. So an import can be repeated, or
cut short at any point, and following a live Hermes is the same import again and again.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from hermes_es.domain import run as runs
from hermes_es.domain.address import Address, Conversation
from hermes_es.domain.machine import Event
from hermes_es.domain.run import OPEN, Outcome, Run, RunEvent, RunProgressed, RunStarted, RunUnknown
from hermes_es.domain.session import Session, SessionMirrored, SessionReset, SessionStarted, SessionSuspended

Status = Literal["claimed", "running", "completed", "failed", "unknown"]


class Execution(NamedTuple):
    """A row of Hermes's ledger, or a run of which only the output file is left."""

    id: str
    job: str
    status: Status
    claimed_at: int
    started_at: int | None = None
    progress_at: int | None = None
    finished_at: int | None = None
    slot: int | None = None
    error: str = ""
    output: str | None = None
    """The name of its file, in the job's output folder."""
    in_ledger: bool = True


class Span(NamedTuple):
    """One of the session ids that a conversation has had."""

    session_id: str
    started_at: int
    ended_at: int | None = None
    reason: str | None = None


class Chat(NamedTuple):
    key: str
    address: Address
    parts: Conversation
    spans: tuple[Span, ...]
    """Oldest first. The last is the present session."""
    markers: SessionMirrored
    suspended: bool
    unanswered: str
    """The request of the turn that a restart cut short, if there was one."""


class Unsent(NamedTuple):
    """A reply that Hermes still owes."""

    id: str
    key: str
    target: Address
    text: str


def is_behind(run: Run, seen: Execution) -> bool:
    if run.status not in OPEN:
        return run.status == "unknown" and not run.late and seen.status in ("completed", "failed")
    return seen.status != run.status or (seen.progress_at or 0) > (run.progress_at or 0)


def follow_run(run: Run, seen: Execution, output: str) -> list[Event]:
    if not is_behind(run, seen):
        return []
    events: list[Event] = []
    if run.status == "claimed" and (seen.started_at or seen.status in ("running", "completed")):
        events.append(RunStarted(occurred_at=seen.started_at or seen.claimed_at))
    if run.status in OPEN and (seen.progress_at or 0) > (run.progress_at or 0):
        events.append(RunProgressed(occurred_at=seen.progress_at))
    if seen.status in OPEN:
        return events
    if seen.status == "unknown":
        ending = abandon(run, output)
    else:
        ending = runs.finish(
            run, Outcome(output=output, reason="error" if seen.status == "failed" else None, error=seen.error)
        )
    then = {"occurred_at": seen.finished_at or seen.claimed_at}
    return [*events, *(event.model_copy(update=then) if isinstance(event, RunEvent) else event for event in ending)]


def abandon(run: Run, output: str = "") -> list[Event]:
    """Hermes recorded no end, and nobody is going to."""
    return [*runs.save_output(run, output, ""), RunUnknown(reason="imported")] if run.status in OPEN else []


def follow_ids(session: Session, chat: Chat, fresh: Sequence[Span]) -> list[Event]:
    """Go through the session ids that are new here, up to the present one."""
    events: list[Event] = []
    spans, old = {span.session_id: span for span in chat.spans}, session.session_id
    for span in fresh:
        if old:
            ended = spans.get(old, Span(old, 0))
            reason = ended.reason or chat.markers.reset_reason or "manual"  # Hermes ends the old row last
            at = ended.ended_at or span.started_at
            events.append(SessionReset(session_id=old, reason=reason, automatic=reason != "manual", occurred_at=at))
        events.append(SessionStarted(session_id=span.session_id, occurred_at=span.started_at))
        old = span.session_id
    return events


def follow_markers(session: Session, chat: Chat) -> list[Event]:
    if chat.suspended and session.status == "idle":
        return [SessionSuspended(reason="imported", restart_count=chat.markers.restart_count), chat.markers]
    level = session.mirrored and all(getattr(session, name) == value for name, value in chat.markers)
    return [] if level else [chat.markers]
