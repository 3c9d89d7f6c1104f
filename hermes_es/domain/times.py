"""Instants are integer microseconds since 1970 UTC, and durations integer microseconds."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from hermes_es.domain.errors import Invalid

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
END_OF_TIME = 253_370_764_800 * SECOND  # the year 9999 begins; any zone can still show it

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {
    name: length
    for length, names in {
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for name in names.split()
}
_TERM = re.compile(r"([0-9]{1,12}) ?([a-z]+) ?")


class Moment(NamedTuple):
    """One reading of both clocks. `mono` stands still in host sleep, and compares only within one `boot`."""

    at: int
    boot: str
    mono: int

    def since(self, earlier: "Moment") -> int:
        return self.mono - earlier.mono if self.boot == earlier.boot else self.at - earlier.at


def micros(seconds: float) -> int:
    return round(seconds * SECOND)


def instant(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def utc(at: int) -> datetime:
    return _EPOCH + timedelta(0, 0, at)


def local(at: int, tz: str) -> datetime:
    return utc(at).astimezone(zone(tz))


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f"unknown time zone {name[:80]!r}; use an IANA name such as Europe/Berlin") from None


def read_duration(text: str) -> int | None:
    """The length of `90 minutes` or `1h30m`, or None if the text is no duration."""
    text = text.lower()
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text) or any(unit not in _UNITS for _, unit in terms):
        return None
    return sum(int(count) * _UNITS[unit] for count, unit in terms)


def show_duration(length: int) -> str:
    """The two largest units: `2h02m`, `45s`, `120ms`."""
    if length < SECOND:
        return f"{max(length, 0) // 1000}ms"
    for unit, name, part, part_name in ((DAY, "d", HOUR, "h"), (HOUR, "h", MINUTE, "m"), (MINUTE, "m", SECOND, "s")):
        if length >= unit:
            rest = length % unit // part
            return f"{length // unit}{name}" + (f"{rest:02}{part_name}" if rest else "")
    return f"{round(length / SECOND, 1):g}s"


def show_time(at: int, tz: str) -> str:
    time = local(at, tz)
    return f"{time.isoformat(' ')[:19]} {time.tzname()}"


def read_timestamp(text: str, tz: tzinfo) -> int:
    """An ISO 8601 time. One without an offset is in `tz`, and the earlier one if that hour is repeated."""
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError as error:
        raise Invalid(f"{text[:80]!r} is not a time such as 2027-01-02 05:02 ({str(error)[:60]})") from None
    at = instant(time if time.tzinfo else time.replace(tzinfo=tz))
    if not 0 <= at < END_OF_TIME:
        raise Invalid(f"{text!r} is outside the years 1970 to 9998")
    return at


def read_time(text: str, now: int, tz: str) -> int:
    """A time as people type it: `now`, `2h ago`, `05:02`, `yesterday 05:02` or ISO 8601."""
    text = " ".join(text.lower().split())
    if text == "now":
        return now
    if text.endswith(" ago") and (length := read_duration(text.removesuffix(" ago"))) is not None:
        return max(now - length, 0)
    if text and (day := re.fullmatch(r"(today|yesterday)? ?(?:at )?([0-9]{1,2}(?::[0-9]{2}){1,2})?", text)):
        date = local(now, tz).date() - timedelta(days=day[1] == "yesterday")
        hour, _, rest = (day[2] or "0:00").partition(":")
        text = f"{date} {int(hour):02}:{rest}"
    if read_duration(text) is not None:
        raise Invalid(f"{text[:80]!r} is a length of time; for an instant, write {text[:80] + ' ago'!r}")
    if not text[:1].isdigit():
        raise Invalid(f"{text[:80]!r} is not a time such as 2h ago, 05:02, yesterday 23:00 or 2027-01-02 05:02")
    return read_timestamp(text, zone(tz))
