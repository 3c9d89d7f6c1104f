"""Schedules: reading them from text, and listing their slots."""

import re
from typing import Literal

from hermes_es.domain.cron import read_cron
from hermes_es.domain.errors import Invalid
from hermes_es.domain.machine import Value
from hermes_es.domain.times import END_OF_TIME, SECOND, read_duration, read_timestamp, show_duration, show_time, zone

PAST_GRACE = 120 * SECOND
MOST_CHARACTERS = 500
FORMS = "0 9 * * 1-5, @daily, every 2h, every monday 9am, weekdays at 9am, in 30m, 2030-06-01T09:00"
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEK = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_DAY_WORDS = {
    **{word: str(number) for number, name in enumerate(_WEEK) for word in (name, name + "s", name[:3])},
    "tues": "2",
    "weds": "3",
    "thur": "4",
    "thurs": "4",
    "day": "*",
    "daily": "*",
    "everyday": "*",
    "weekday": "1-5",
    "weekdays": "1-5",
    "weekend": "0,6",
    "weekends": "0,6",
}
_PHRASE = re.compile(
    r"(?:every )?([a-z, ]+?) (?:at )?(?:([0-9]{1,2})(?::([0-9]{2}))? ?([ap]m)?|(noon|midday|midnight))"
)


class Schedule(Value):
    """When a job is due. A `manual` job never is."""

    kind: Literal["once", "interval", "cron", "manual"]
    text: str
    tz: str
    expression: str = ""
    anchor: int = 0
    """A one-shot's instant, or any one slot of an interval."""
    every: int = 0

    def after(self, at: int) -> int | None:
        if self.kind == "cron":
            return read_cron(self.expression, self.tz).after(at)
        if self.kind == "interval":
            slot = at + self.every - (at - self.anchor) % self.every
            return slot if slot < END_OF_TIME else None
        return self.anchor if self.kind == "once" and self.anchor > at else None

    def latest(self, at: int) -> int | None:
        """The last slot that is not after `at`."""
        if self.kind == "cron":
            return read_cron(self.expression, self.tz).latest(at)
        if self.kind == "interval":
            return at - (at - self.anchor) % self.every
        return self.anchor if self.kind == "once" and self.anchor <= at else None

    def count(self, after: int, until: int) -> int:
        """The number of slots in (after, until], in bounded time."""
        if self.kind == "cron":
            return read_cron(self.expression, self.tz).count(after, until)
        if self.kind == "interval":
            return (until - self.anchor) // self.every - (after - self.anchor) // self.every
        return int(self.kind == "once" and after < self.anchor <= until)

    def first(self, now: int) -> int | None:
        """The first slot of a job made now. A one-shot that has just passed still runs."""
        return self.anchor if self.kind == "once" else self.after(now)

    def upcoming(self, first: int | None, count: int) -> list[int]:
        slots: list[int] = []
        while first is not None and len(slots) < count:
            slots.append(first)
            first = self.after(first)
        return slots

    def agrees_with(self, other: "Schedule") -> bool:
        """Whether the two differ only in how they were written, and in an interval's phase."""
        ignored = {"text", "anchor"} if self.every else {"text"}
        return self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)

    @property
    def reading(self) -> str:
        """How the text was understood."""
        if self.kind == "cron":
            return f"cron {self.expression} in {self.tz}"
        if self.kind == "interval":
            return f"every {show_duration(self.every)} of elapsed time"
        return f"once at {show_time(self.anchor, self.tz)}" if self.kind == "once" else "only when asked"


def read_schedule(text: str, tz: str, now: int) -> Schedule:
    """Read a schedule as a person types it."""
    zone(tz)
    text = " ".join(text.split())
    words = text.lower()
    if len(text) > MOST_CHARACTERS:
        raise Invalid(f"a schedule is at most {MOST_CHARACTERS} characters long")
    if words == "manual":
        return Schedule(kind="manual", text=text, tz=tz)
    if words.startswith("every "):
        period = words.removeprefix("every ")
        every = read_duration(period if period[0].isdigit() else "1" + period)
        if every is not None:
            return interval(text, tz, every, now + every)
    if (delay := read_duration(words.removeprefix("in "))) is not None:
        return _once(text, tz, now + delay, now)
    if expression := _MACROS.get(words) or _read_phrase(words):
        return cron(text, tz, expression)
    if re.match(r"[0-9]{4}-?[0-9]{2}", words):
        return _once(text, tz, read_timestamp(text, zone(tz)), now)
    fields = text.split()
    if len(fields) in (6, 7) and re.match(r"[0-9*]", text):
        raise Invalid(_ambiguity(fields))
    if len(fields) == 5 and re.match(r"[0-9*]|[rh]\b", words):
        return cron(text, tz, text)
    raise Invalid(f"cannot read the schedule {text!r}; these forms work: {FORMS}")


def cron(text: str, tz: str, expression: str) -> Schedule:
    if len(expression) > MOST_CHARACTERS:
        raise Invalid(f"a cron expression is at most {MOST_CHARACTERS} characters long")
    read_cron(expression, tz)
    return Schedule(kind="cron", text=text, tz=tz, expression=expression)


def interval(text: str, tz: str, every: int, anchor: int) -> Schedule:
    if not SECOND <= every < END_OF_TIME or anchor >= END_OF_TIME:
        raise Invalid(f"the interval in {text!r} must be at least a second, and end before the year 9999")
    return Schedule(kind="interval", text=text, tz=tz, every=every, anchor=anchor)


def _once(text: str, tz: str, at: int, now: int) -> Schedule:
    if at < now - PAST_GRACE:
        raise Invalid(f"{show_time(at, tz)} is {show_duration(now - at)} in the past")
    if at >= END_OF_TIME:
        raise Invalid(f"{text!r} is past the year 9998")
    return Schedule(kind="once", text=text, tz=tz, anchor=at)


def _read_phrase(words: str) -> str | None:
    phrase = _PHRASE.fullmatch(words)
    if not phrase:
        return None
    names, digits, minutes, half, named = phrase.groups()
    days = [_DAY_WORDS.get(word, "") for word in names.replace(",", " ").split() if word != "and"]
    if not days or not all(days):
        return None
    hour, minute = int(digits or (0 if named == "midnight" else 12)), int(minutes or 0)
    if minute > 59 or hour not in (range(1, 13) if half else range(24)):
        raise Invalid(f"the time of day in {words!r} does not exist")
    if half:
        hour = hour % 12 + 12 * (half == "pm")
    return f"{minute} {hour} * * {'*' if '*' in days else ','.join(dict.fromkeys(days))}"


def _ambiguity(fields: list[str]) -> str:
    step = next((field[2:] for field in (fields[0], fields[5]) if field.startswith("*/")), "30")
    return (
        f"{' '.join(fields)!r} has {len(fields)} fields, which is ambiguous. "
        f"With seconds first it means {' '.join(fields[1:6])!r} at second {fields[0]}; "
        f"with seconds last, {' '.join(fields[:5])!r} at second {fields[5]}. "
        f"Use five fields, or an interval such as 'every {step}s'"
    )
