"""Reading `jobs.json`, both as Hermes writes it and as its tutorials show it."""

import json
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hermes_es.domain import schedule
from hermes_es.domain.address import Address
from hermes_es.domain.errors import Invalid, TooLarge, explain
from hermes_es.domain.jobspec import Entry, JobSpec, Text, on_one_line
from hermes_es.domain.machine import derive_id
from hermes_es.domain.schedule import Schedule
from hermes_es.domain.times import MINUTE, instant, local, read_timestamp, zone
from hermes_es.settings import Settings

_ALIASES = {"job_id": "id", "description": "prompt", "skill": "skills", "deliver_to": "deliver", "timezone": "tz"}
_KEPT = ("provider", "base_url", "enabled_toolsets", "attach_to_session", "reasoning_effort")
"""Hermes's settings for its own agent. They are stored with the job and exported again."""
_PAUSE = ("enabled", "state", "paused_reason")
_FLAG, _COUNT = TypeAdapter(bool), TypeAdapter(int)
_EXTRA = TypeAdapter(dict[str, Text | bool | list[Text]])


def read_jobs_file(path: Path, settings: Settings) -> list[Entry]:
    limits = settings.limits
    try:
        with path.open("rb") as file:
            data = file.read(limits.jobs_file_bytes + 1)
        if len(data) > limits.jobs_file_bytes:
            raise TooLarge(f"it is over {limits.jobs_file_bytes} bytes (limits.jobs_file_bytes)")
        # Not orjson: this reader also takes byte-order marks, UTF-16 and raw control characters, as Hermes's does.
        return read_jobs(json.loads(data, strict=False, object_pairs_hook=_objects(limits.jobs)), settings)
    except Invalid as error:
        raise type(error)(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{path} is not valid JSON (UTF-8, no comments, no trailing commas): {error}") from None
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None


def _objects(most_jobs: int) -> Callable[[list[tuple[str, Any]]], dict[str, Any]]:
    """Jobs are counted as they are parsed, so that far too many never fill the memory.

    It allows some slack, because an object inside a job may have a schedule too. `read_jobs` makes the exact count.
    """
    jobs = count(-max(most_jobs, 1000))

    def read(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = _without_repeats(pairs)
        if "schedule" in fields:
            _check_number(next(jobs), most_jobs)
        return fields

    return read


def _check_number(jobs: int, most: int) -> None:
    if jobs > most:
        raise TooLarge(f"it has over {most} jobs (limits.jobs)")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON readers keep the last of a repeated key, which would drop a job or a schedule without a word."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        where = f"job {str(fields['id'])[:80]!r}: " if "id" in fields else ""
        raise Invalid(f"{where}the key {key[:80]!r} is given twice")
    return fields


def read_jobs(document: Any, settings: Settings) -> list[Entry]:
    jobs = document.get("jobs") if isinstance(document, dict) else document
    if isinstance(jobs, dict):
        jobs = [{"id": id, **job} if isinstance(job, dict) else job for id, job in jobs.items()]
    if not isinstance(jobs, list):
        raise Invalid('it must hold {"jobs": [...]} or a list of jobs')
    _check_number(len(jobs), settings.limits.jobs)
    entries = []
    for number, job in enumerate(jobs, 1):
        try:
            entries.append(read_job(job, settings.tz))
        except (Invalid, ValidationError) as error:
            name = isinstance(job, dict) and (job.get("id") or job.get("job_id") or job.get("name"))
            detail = explain(error) if isinstance(error, ValidationError) else error
            raise Invalid(f"job {repr(str(name)[:80]) if name else f'number {number}'}: {detail}") from None
    for id, holders in Counter(entry.spec.id for entry in entries).most_common(1):
        if holders > 1:
            raise Invalid(f"job {id!r}: id: {holders} jobs have it")
    _warn_of_zone(jobs, entries)
    return entries


def read_job(job: Any, tz: str) -> Entry:
    if not isinstance(job, dict):
        raise Invalid("it must be an object")
    given = {key: value for key, value in job.items() if value not in (None, "", [])}
    by_hermes = isinstance(given.get("schedule"), dict)
    fields = {_ALIASES[key]: value for key, value in given.items() if key in _ALIASES}
    fields |= {key: value for key, value in given.items() if key in JobSpec.model_fields}
    for key in () if by_hermes else given:
        _refuse_misspelling(key)
    if "command" in fields and "prompt" not in given:
        fields.pop("prompt", None)  # beside a command, a description only describes
    if isinstance(name := fields.get("name"), str):
        fields["name"] = on_one_line(name)  # Hermes names a job after its prompt's start, line ends and all
    times, fired = _repeat(fields.get("repeat"))
    fields |= {
        "repeat": times,
        "origin": _origin(fields.get("origin")),
        "deliver": _targets(fields.get("deliver")),
        "extra": _EXTRA.validate_python({key: given[key] for key in _KEPT if key in given}),
        "id": str(id) if type(id := fields.get("id", "")) is int else id,
    }
    read = _stored_schedule(given, str(fields.get("tz", tz))) if by_hermes else None
    if read:  # what Hermes writes for every job, or every one-shot, says nothing
        fields["schedule"] = read.text
        fields["deliver"] = () if fields["deliver"] == "local" else fields["deliver"]
        fields["repeat"] = None if read.kind == "once" else times
    spec = JobSpec.model_validate(fields)
    if not spec.id:  # the same job must get the same id each time the file is loaded
        spec = spec.model_copy(
            update={"id": derive_id(spec.name or spec.model_dump_json())[:12], "name": spec.name or spec.default_name}
        )
    elif by_hermes and not spec.name:
        spec = spec.model_copy(update={"name": spec.default_name})
    finished = given.get("state") == "completed" and bool(spec.repeat or (read and read.kind == "once"))
    return Entry(
        spec=spec,
        schedule=read,
        next_at=_next_run(given.get("next_run_at"), read) if read else None,
        fired=max(fired, spec.repeat or 1) if finished else fired,
        paused=not _enabled(given) and not finished,
        paused_reason=str(given.get("paused_reason", "")),
    )


@lru_cache(maxsize=1024)
def _refuse_misspelling(key: str) -> None:
    """In a file that a person typed, a key that is nearly a known one would be ignored, and the job run wrongly."""
    known = (*JobSpec.model_fields, *_ALIASES, *_KEPT, *_PAUSE)
    if key not in known and not key.startswith(("_", "last_", "next_", "paused_")):
        for match in get_close_matches(key[:80].strip().lower(), known, 1, 0.8):
            raise Invalid(f"{key[:80]}: unknown key; did you mean {match}?")


def _repeat(repeat: Any) -> tuple[int | None, int]:
    """How many slots are to run, and how many have."""
    times, fired = (repeat.get("times"), repeat.get("completed")) if isinstance(repeat, dict) else (repeat, 0)
    try:
        times = 1 if times == "once" else 0 if times in (None, "forever") else _COUNT.validate_python(times)
        return times if times > 0 else None, _COUNT.validate_python(fired or 0)
    except ValidationError:
        raise Invalid('repeat: it must be a whole number, or {"times": 5, "completed": 0}') from None


def _enabled(given: dict[str, Any]) -> bool:
    try:
        return _FLAG.validate_python(given.get("enabled", given.get("state") != "paused"))
    except ValidationError:
        raise Invalid("enabled: it must be true or false") from None


def _stored_schedule(job: dict[str, Any], tz: str) -> Schedule:
    """A schedule that Hermes has read keeps Hermes's meaning, six fields included."""
    stored, kind = job["schedule"], job["schedule"].get("kind")
    try:
        zone(tz)
        if kind == "manual":
            return Schedule(kind="manual", text="manual", tz=tz)
        if kind == "cron":
            expression = " ".join(str(stored["expr"]).split())
            return _as_displayed(schedule.cron(expression, tz, expression), stored)
        if kind == "once":
            at = read_timestamp(str(stored["run_at"]), zone(tz))
            return Schedule(kind="once", text=str(stored["run_at"]), tz=tz, anchor=at)
        if kind == "interval":
            minutes = float(stored["minutes"])
            anchor = _time(job.get("next_run_at"), tz) or _time(job.get("created_at"), tz) or 0
            text = f"every {minutes:.0f}m" if minutes.is_integer() else f"every {minutes * 60:.0f}s"
            return _as_displayed(schedule.interval(text, tz, round(minutes * MINUTE), anchor), stored)
    except KeyError as error:
        raise Invalid(f"schedule.{error.args[0]}: it is missing") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise Invalid(f"schedule: {error}") from None
    raise Invalid("schedule.kind: it must be once, interval or cron")


def _as_displayed(read: Schedule, stored: dict[str, Any]) -> Schedule:
    """Keep the words in which it was typed, unless an edit by hand has left them untrue."""
    display = stored.get("display")
    if isinstance(display, str) and display != read.text:
        with suppress(Invalid):
            if (typed := schedule.read_schedule(display, read.tz, 0)).agrees_with(read):
                return read.model_copy(update={"text": typed.text})
    return read


def _time(value: Any, tz: str) -> int | None:
    """Like Hermes, drop a next run that cannot be read; it is computed again."""
    try:
        return read_timestamp(value, zone(tz)) if isinstance(value, str) else None
    except Invalid:
        return None


def _next_run(value: Any, read: Schedule) -> int | None:
    """A cron job's next run that was worked out in another zone stands for the slot with the same local time here."""
    at = _time(value, read.tz)
    if at is None or read.kind != "cron" or read.latest(at) == at:
        return at
    written = datetime.fromisoformat(value.upper())
    if written.utcoffset() in (None, local(at, read.tz).utcoffset()):
        return at
    return read.after(instant(written.replace(tzinfo=zone(read.tz))) - 1)


def _warn_of_zone(jobs: list[Any], entries: list[Entry]) -> None:
    moved = [
        (entry.spec.id, job["next_run_at"], entry.schedule.tz)
        for job, entry in zip(jobs, entries, strict=True)
        if entry.schedule and _time(job.get("next_run_at"), entry.schedule.tz) not in (None, entry.next_at)
    ]
    if moved:
        message = "Job %r was due at %s, but its schedule is read in %s%s. If that is wrong, give the jobs a `tz`."
        others = f"; so are those of {len(moved) - 1} more" if moved[1:] else ""
        logging.getLogger("hermes_es").warning(message, *moved[0], others)


def _origin(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, dict) or not value.get("platform") or not value.get("chat_id"):
        return None
    return {key: part for key, part in value.items() if key in Address.model_fields and part is not None}


def _targets(value: Any) -> Any:
    if isinstance(value, dict):
        if not value.get("platform") or not value.keys() <= {"platform", "chat_id", "thread_id", "chat_name"}:
            raise Invalid("deliver_to: it takes a platform, a chat_id and optionally a thread_id")
        parts = (value["platform"], value.get("chat_id"), value.get("thread_id"))
        if any(not isinstance(part, str | int | None) for part in parts):
            raise Invalid("deliver_to: platform, chat_id and thread_id must be text or whole numbers")
        return [":".join(str(part).strip() for part in parts if part not in (None, ""))]
    if isinstance(value, list):
        return [target for item in value for target in (_targets(item) if isinstance(item, dict) else [item])]
    return value
