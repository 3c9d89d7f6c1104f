"""An event as one readable line.

A line is a template of parts, divided by `|`. A part is left out if a field in it is empty, so the same template serves
an event whose text was erased. An event with no template shows its fields.
"""

from collections.abc import Sequence
from functools import cache
from string import Formatter
from typing import Any

from pydantic_core import to_jsonable_python

from hermes_es.domain.job import JobEdited
from hermes_es.domain.machine import Event
from hermes_es.domain.times import END_OF_TIME, show_duration, show_time

QUOTE_CHARACTERS = 80
_TIMES = ("at", "slot", "first_slot", "last_slot", "not_before", "anchor")
_NEXT = "|; next due {next_at:time}"
_TOKENS = "|, {input_tokens} tokens in|, {output_tokens} out"
_SILENCE = "|; silent for {silence:span}|, against a bound of {bound:span}"
_LINES = {
    "job.created": "was created, to run {schedule.reading}|: {task.command:quote}|: {task.prompt:quote}" + _NEXT,
    "job.fired": "fired the slot of {slot:time} ({source})" + _NEXT,
    "job.skipped": "skipped {count:slot} ({reason}) from {first:time} to {last:time}| under the rule {rule}"
    "|; it was {lateness:span} late, with {grace:span} of grace",
    "job.deferred": "put off {slots:slot} ({source}) for attempt {attempt}|, not before {not_before:time}",
    "job.paused": "was paused| by the jobs file{by_file:if}|: {note:quote}",
    "job.resumed": "was resumed" + _NEXT,
    "job.held": "is held, as Hermes may still be running it",
    "job.activated": "was taken over from Hermes",
    "job.completed": "is completed: it has no slot left",
    "job.errored": "stopped: {error}",
    "job.removed": "was removed",
    "job.recovered": "has recovered from its trouble",
    "job.troubled": "had trouble ({trouble})|, and an alert was queued{alerted:if}",
    "job.forgotten": "was forgotten: its text is erased",
    "run.claimed": "was claimed ({source}, attempt {attempt})| for the slot of {slot:time}| by node {node}"
    "|; it may be silent for {bound:span}",
    "run.started": "started| as pid {process.pid}",
    "run.spawned": "went on as pid {process.pid}",
    "run.progressed": "showed a sign of life",
    "run.output_saved": "kept its partial output|: {output:quote}",
    "run.completed": "completed" + _TOKENS + "|: {output:quote}",
    "run.failed": "failed ({reason})|: {error:quote}",
    "run.unknown": "was marked unknown ({reason})|; evidence on its owner: {evidence.proof}" + _SILENCE,
    "run.late_result": "reported after its end that it had {outcome}; the status stays|: {output:quote}",
    "run.reaped": "has no process left to watch",
    "session.opened": "was seen for the first time, on {platform} ({chat_type})",
    "session.started": "began the session {session_id}",
    "session.touched": "was written to",
    "session.reset": "ended the session {session_id} ({reason})|; last active {active_at:time}"
    "|; the policy was {policy.mode} (idle_minutes {policy.idle_minutes:g}, at_hour {policy.at_hour} in {tz})",
    "session.resume_pending": "was marked resume_pending ({reason}), at restart {restart_count:d} of {max_restarts}"
    "|; it was active within {recent:span} of its node's last sign of life, at {last_seen_at:time}",
    "session.suspended": "was suspended ({reason})| after {restart_count:restart} in a row, of {max_restarts} allowed",
    "session.held": "is held against resets by {name:quote}",
    "session.released": "is no longer held by {name:quote}",
    "session.forgotten": "was forgotten: its text, key and address are erased",
    "message.accepted": "accepted the {kind} message {message:id}|: {text:quote}",
    "message.superseded": "let message {by:id} overwrite {message:id}, whose text goes into the same turn",
    "message.answered": "answered the command {message:id}|: {reply:quote}",
    "message.cleared": "cleared {messages:message} from the queue ({reason})",
    "turn.started": "began turn {turn:id} for {messages:message} on node {node}|, resuming turn {resumes:id}",
    "turn.spawned": "runs turn {turn:id} as pid {process.pid}",
    "turn.progressed": "showed a sign of life in turn {turn:id}",
    "turn.interrupted": "had turn {turn:id} interrupted ({reason})",
    "turn.completed": "completed turn {turn:id}" + _TOKENS + "|: {reply:quote}",
    "turn.failed": "failed turn {turn:id} ({reason})|: {error:quote}" + _SILENCE,
    "turn.stopped": "stopped turn {turn:id} ({reason})",
    "turn.late_result": "got a late reply to turn {turn:id}, which is not delivered|: {reply:quote}",
    "turn.reaped": "has no process left from its last turn",
    "delivery.queued": "was queued: {kind} on {platform}| for {target}|: {text:quote}",
    "delivery.attempted": "is being sent by node {node}",
    "delivery.part_sent": "has sent {parts_sent:part}",
    "delivery.deferred": "will be tried again at {retry_at:time}|, though it may have arrived{uncertain:if}"
    "|: {error:quote}",
    "delivery.held": "is held, as it may have been sent since the backup was made",
    "delivery.released": "was released, to be sent by {expires_at:time}",
    "delivery.sent": "was delivered",
    "delivery.expired": "expired without being delivered",
    "delivery.failed": "failed ({reason})|: {error:quote}",
    "node.started": "started ({role}) as pid {process.pid}| on {host}",
    "node.draining": "began to drain| for a restart{restart:if}",
    "node.stopped": "stopped cleanly",
    "node.lost": "was found {evidence.owner}|: {evidence.proof}|; last seen {evidence.last_seen_at:time}",
    "scheduler.paused": "paused every job|: {note:quote}",
    "scheduler.resumed": "resumed its jobs",
    "session.mirrored": "was copied from Hermes's files|; last active {active_at:time}",
    "session.activated": "was taken over from Hermes",
    "request.answered": "was answered, and its idempotency key noted",
    "store.erased": "erased the text of {positions:event}| in stream {subject}| from before {before:time}",
    "store.restored": "was restored from a backup that ends at position {position:d}",
}
_Piece = tuple[str, list[str], str]
"""Some words, then the path of a field and its format. The path is empty where only words are left."""


@cache
def _parts(topic: str) -> list[list[_Piece]]:
    return [
        [(words, field.split(".") if field else [], form or "") for words, field, form, _ in Formatter().parse(part)]
        for part in _LINES[topic].split("|")
    ]


def _part(pieces: list[_Piece], event: Event, tz: str) -> str:
    text = ""
    for words, path, form in pieces:
        value: Any = event
        for name in path:
            value = getattr(value, name)
            if value is None or value == "" or (not value and form in ("time", "if")):
                return ""
        text += words + _worded(value, form, tz) if path else words
    return text


def _worded(value: Any, form: str, tz: str) -> str:
    """A format that is none of those below is a noun, which is counted."""
    match form:
        case "" | "d" | "g":
            return format(value, form)
        case "if":
            return ""
        case "time":
            return show_time(value, tz)
        case "span":
            return show_duration(value)
        case "id":
            return str(value)[:8]
        case "quote":
            return quote(value)
    return counted(value if isinstance(value, int) else len(value), form)


def summary(event: Event, tz: str) -> str:
    if isinstance(event, JobEdited):
        line = "was edited" + _listed([_edit(name, old, new) for name, (old, new) in event.edits.items()])
    elif event.topic in _LINES:
        line = "".join([_part(pieces, event, tz) for pieces in _parts(event.topic)])
    else:
        fields = event.model_dump(mode="json", exclude_defaults=True)
        line = event.topic.rpartition(".")[2].replace("_", " ")
        line += _listed([f"{name} {_shown(name, value, tz)}" for name, value in fields.items()])
    return line if line.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def quote(value: object) -> str:
    """The start of a value, on one line."""
    if isinstance(value, str):
        return repr(value[:QUOTE_CHARACTERS].rstrip("\n") + "…" * (len(value) > QUOTE_CHARACTERS))
    text = "none" if value is None else str(to_jsonable_python(value))
    return text[:QUOTE_CHARACTERS] + "…" * (len(text) > QUOTE_CHARACTERS)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def is_time(field: str, value: object) -> bool:
    """Whether a field of an event or a row holds an instant."""
    return type(value) is int and 0 <= value < END_OF_TIME and (field.endswith("_at") or field in _TIMES)


def from_difference(old: object, new: object) -> tuple[object, object]:
    """Two long texts without most of the start that they share, so that a quote shows where they differ."""
    if not (isinstance(old, str) and isinstance(new, str)):
        return old, new
    same = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    cut = same - QUOTE_CHARACTERS // 4
    return (f"…{old[cut:]}", f"…{new[cut:]}") if same > QUOTE_CHARACTERS // 2 else (old, new)


def _edit(name: str, old: object, new: object) -> str:
    return f"{name} {' → '.join(map(quote, from_difference(old, new)))}"


def _shown(name: str, value: Any, tz: str) -> str:
    return show_time(value, tz) if is_time(name, value) else quote(value)


def _listed(items: Sequence[str]) -> str:
    return f": {', '.join(items)}" if items else ""
