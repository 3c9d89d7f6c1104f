"""The instants that a cron expression names in a zone.

croniter reads the fields. Its own stepping fires twice in a repeated hour and cannot count a long gap quickly, so the
fields are laid on the calendar here, a month and then a local day at a time.
"""

import re
from bisect import bisect_left, bisect_right
from calendar import monthrange
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import islice
from zoneinfo import ZoneInfo

from hermes_es.domain.errors import Invalid
from hermes_es.domain.times import DAY, END_OF_TIME, SECOND, instant, utc, zone

_RANGES = (range(60), range(24), range(1, 32), range(1, 13), range(7), range(60), range(1970, 2100))
_LABELS = ("minute", "hour", "day of the month", "month", "day of the week", "second", "year")
_WEEKDAY = 4
_NAMES = ("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", "sun|mon|tue|wed|thu|fri|sat")
_NUMBERS = {
    name: str(number)
    for names, first in zip(_NAMES, (1, 0), strict=True)
    for number, name in enumerate(names.split("|"), first)
}
_FIELD = re.compile(rf"(?:[0-9*,/-]|{'|'.join(_NAMES)})+")
_RANGE = re.compile(r"(\w{1,9})-(\w{1,9})(?:/0*[1-9][0-9]*)?")
_FIRST_DAY, _LAST_DAY = date(1969, 12, 1).toordinal(), utc(END_OF_TIME).toordinal() - 2
_SEARCH_DAYS = 366 * 9  # 29 February can be eight years away
_EXACT_DAYS = 3660


@dataclass(frozen=True, eq=False)
class Cron:
    tz: ZoneInfo
    times: Sequence[int]
    """Microseconds past local midnight, in order."""
    days: frozenset[int]
    months: frozenset[int]
    weekdays: frozenset[int]
    years: frozenset[int] | None
    either_day: bool
    follows_elapsed_time: bool

    def after(self, at: int) -> int | None:
        for base, times in self._days(at, 1):
            if (index := bisect_right(times, at - base)) < len(times):
                return base + times[index]
        return None

    def latest(self, at: int) -> int | None:
        """The last slot that is not after `at`."""
        for base, times in self._days(at, -1):
            if index := bisect_right(times, at - base):
                return base + times[index - 1]
        return None

    def count(self, after: int, until: int) -> int:
        """The slots in (after, until]. Past ten years the rest is extrapolated, which bounds the time taken."""
        stop = min(until, after + _EXACT_DAYS * DAY)
        first, last = min(self._ordinal(after) - 1, _LAST_DAY), min(self._ordinal(stop) + 1, _LAST_DAY)
        total = len(self.times) * sum(
            bisect_right(days, last - before) - bisect_left(days, first - before)
            for before, days in self._months(first, last)
        )
        # That took each day as whole and even, which those at the ends and those that change the clocks may not be.
        years = range(date.fromordinal(first).year, date.fromordinal(last).year + 1) if last - first > 5 else ()
        uneven = (ordinal for year in years for ordinal in _uneven_days(self.tz, year))
        for ordinal in {*range(first, first + 3), *range(last - 2, last + 1), *uneven}:
            if first <= ordinal <= last and self._matches(ordinal):
                base, times = _slots(self, ordinal)
                total += bisect_right(times, stop - base) - bisect_right(times, after - base) - len(self.times)
        return total if stop == until else total * (until - after) // (stop - after)

    def _days(self, at: int, step: int) -> Iterator[tuple[int, Sequence[int]]]:
        """Each matching day's slots as a base and offsets, starting a day early so that no edge is missed."""
        start = min(self._ordinal(at) - step, _LAST_DAY)
        end = min(max(start + step * (_SEARCH_DAYS if self.years is None else 48_000), _FIRST_DAY), _LAST_DAY)
        low, high = sorted((start, end))
        for before, days in self._months(start, end):
            for day in days[bisect_left(days, low - before) : bisect_right(days, high - before)][::step]:
                yield _slots(self, before + day)

    def _months(self, start: int, end: int) -> Iterator[tuple[int, Sequence[int]]]:
        """From one day's month to another's, either way: the ordinal before each month, and its matching days."""
        first, last = (day.year * 12 + day.month - 1 for day in map(date.fromordinal, (start, end)))
        for index in range(first, last + 1) if first <= last else range(first, last - 1, -1):
            year, month = index // 12, index % 12 + 1
            if month in self.months and (self.years is None or year in self.years):
                before, length = _month(year, month)
                yield before, _matching_days(self.days, self.weekdays, self.either_day, before % 7, length)

    def _matches(self, ordinal: int) -> bool:
        return any(ordinal - before in days for before, days in self._months(ordinal, ordinal))

    def _ordinal(self, at: int) -> int:
        return utc(at).astimezone(self.tz).toordinal()


@lru_cache(maxsize=1024)
def _month(year: int, month: int) -> tuple[int, int]:
    """The ordinal of the day before it, and its length."""
    return date(year, month, 1).toordinal() - 1, monthrange(year, month)[1]


@lru_cache(maxsize=4096)
def _matching_days(
    days: frozenset[int], weekdays: frozenset[int], either: bool, weekday_before: int, length: int
) -> Sequence[int]:
    by_weekday = {day for day in range(1, 32) if (weekday_before + day) % 7 in weekdays}
    return sorted(day for day in (days | by_weekday if either else days & by_weekday) if day <= length)


@lru_cache(maxsize=256)
def _uneven_days(tz: ZoneInfo, year: int) -> Sequence[int]:
    days = range(date(year, 1, 1).toordinal(), min(date(year, 12, 31).toordinal(), _LAST_DAY) + 1)
    return [ordinal for ordinal in days if _even_midnight(tz, ordinal) is None]


@lru_cache(maxsize=4096)
def _even_midnight(tz: ZoneInfo, ordinal: int) -> int | None:
    """When a day begins, or None if the clocks change on it."""
    midnight = datetime.fromordinal(ordinal).replace(tzinfo=tz)
    edges = (midnight, midnight + timedelta(days=1, microseconds=-1))
    even = len({edge.replace(fold=fold).utcoffset() for edge in edges for fold in (0, 1)}) == 1
    return instant(midnight) if even else None


def _slots(cron: Cron, ordinal: int) -> tuple[int, Sequence[int]]:
    midnight = _even_midnight(cron.tz, ordinal)
    return (0, _uneven_slots(cron, ordinal)) if midnight is None else (midnight, cron.times)


@lru_cache(maxsize=1024)
def _uneven_slots(cron: Cron, ordinal: int) -> Sequence[int]:
    midnight = datetime.fromordinal(ordinal).replace(tzinfo=cron.tz)
    slots = {slot for offset in cron.times for slot in _readings(cron, midnight + timedelta(0, 0, offset))}
    if cron.times[0] == 0 and cron._matches(ordinal + 1):
        slots.discard(instant(midnight + timedelta(days=1)))  # a gap that ends at midnight: the next day has that slot
    return sorted(slots)


def _readings(cron: Cron, wall: datetime) -> list[int]:
    """When a wall-clock time fires on a day on which the clocks change."""
    first, second = instant(wall), instant(wall.replace(fold=1))
    if first <= second:
        return [first, second] if cron.follows_elapsed_time else [first]
    if cron.follows_elapsed_time:
        return []
    seconds = range(second, first + 1, SECOND)
    return [
        seconds[bisect_left(seconds, True, key=lambda at: utc(at).astimezone(cron.tz).utcoffset() != wall.utcoffset())]
    ]


@lru_cache(maxsize=4096)
def read_cron(expression: str, tz: str) -> Cron:
    """Five fields, or Hermes's six and seven: seconds, then the year."""
    fields = expression.lower().split()
    if len(fields) not in (5, 6, 7):
        raise Invalid(f"the cron expression {expression[:80]!r} has {len(fields)} fields, not five")
    values = [_read_field(field, place) for place, field in enumerate(fields)]
    minutes, hours, days, months, weekdays, seconds, *_ = [*values, (0,)]
    cron = Cron(
        tz=zone(tz),
        times=_times(hours, minutes, seconds),
        days=frozenset(days),
        months=frozenset(months),
        weekdays=frozenset(weekday % 7 for weekday in weekdays),
        years=frozenset(values[6]) if len(values) > 6 and fields[6] != "*" else None,
        either_day=fields[2] != "*" and fields[4] != "*",
        follows_elapsed_time=fields[1].startswith("*"),
    )
    certain = cron.years is None and days[0] <= 28
    if not certain and not list(islice(cron._days(DAY, 1), 1)):
        raise Invalid(f"the cron expression {expression!r} names a date that never comes")
    return cron


@lru_cache(maxsize=4096)
def _read_field(field: str, place: int) -> tuple[int, ...]:
    from croniter import CroniterError, croniter  # commands that only read need not load it

    every = _RANGES[place]
    if not _FIELD.fullmatch(field):
        raise Invalid(f"the cron field {field[:80]!r} may hold only numbers, month and day names, and * , - /")
    alone = ["*"] * len(_RANGES)
    try:
        alone[place] = ",".join(_without_equal_ends(item, place) for item in field.split(","))
        chosen = croniter.expand(" ".join(alone))[0][place]
    except (CroniterError, ValueError):
        raise Invalid(
            f"cannot read {field[:80]!r} as the {_LABELS[place]}: it takes {every[0]} to {every[-1]}, "
            "in lists (1,3), ranges (1-5) and steps (*/2)"
        ) from None
    return tuple(sorted(every if "*" in chosen else map(int, chosen)))


def _without_equal_ends(item: str, place: int) -> str:
    """croniter takes `9-9` for the whole cycle, and so too `jan-1` and `7-0`. `0-7` really is the whole week."""
    if ends := _RANGE.fullmatch(item):
        first, last = (int(_NUMBERS.get(end, end)) for end in ends.groups())
        if first == last or (place, first, last) == (_WEEKDAY, 7, 0):
            return ends[1]
    return item


@lru_cache(maxsize=256)
def _times(hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]) -> Sequence[int]:
    return [(hour * 3600 + minute * 60 + second) * SECOND for hour in hours for minute in minutes for second in seconds]
