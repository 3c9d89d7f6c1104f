"""The instants that a cron expression names in a zone.

croniter reads the fields. Its own stepping fires twice in a repeated hour and cannot count a long gap quickly, so the
fields are laid on the calendar here, one local day at a time.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice
from zoneinfo import ZoneInfo

from hermes_es.domain.errors import Invalid
from hermes_es.domain.times import DAY, END_OF_TIME, SECOND, instant, utc, zone

_RANGES = (range(60), range(24), range(1, 32), range(1, 13), range(7), range(60), range(1970, 2100))
_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec sun mon tue wed thu fri sat".replace(" ", "|")
_FIELD = re.compile(rf"(?:[0-9*,/-]|{_NAMES})+")
_EQUAL_ENDS = re.compile(r"\b0*(\w+)-0*\1\b(?:/0*[1-9][0-9]*)?")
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
        total = sum(
            bisect_right(times, stop - base) - bisect_right(times, after - base)
            for base, times in self._days(after, 1, (stop - after) // DAY + 4)
        )
        return total if stop == until else total * (until - after) // (stop - after)

    def _days(self, at: int, step: int, limit: int | None = None) -> Iterator[tuple[int, Sequence[int]]]:
        """Each matching day's slots as a base and offsets, starting a day early so that no edge is missed."""
        first = utc(at).astimezone(self.tz).toordinal() - step
        for ordinal in range(first, first + step * (limit or (_SEARCH_DAYS if self.years is None else 48_000)), step):
            day = date.fromordinal(ordinal)
            if day.year >= utc(END_OF_TIME).year:
                return
            if self._matches(day):
                yield _slots(self, day)

    def _matches(self, day: date) -> bool:
        if day.month not in self.months or (self.years is not None and day.year not in self.years):
            return False
        by_date, by_weekday = day.day in self.days, day.isoweekday() % 7 in self.weekdays
        return by_date or by_weekday if self.either_day else by_date and by_weekday


@lru_cache(maxsize=1024)
def _slots(cron: Cron, day: date) -> tuple[int, Sequence[int]]:
    midnight = datetime.combine(day, time.min, cron.tz)
    edges = (midnight, midnight + timedelta(days=1, microseconds=-1))
    if len({edge.replace(fold=fold).utcoffset() for edge in edges for fold in (0, 1)}) == 1:
        return instant(midnight), cron.times
    slots = {slot for offset in cron.times for slot in _readings(cron, midnight + timedelta(0, 0, offset))}
    if cron.times[0] == 0 and cron._matches(day + timedelta(days=1)):
        slots.discard(instant(midnight + timedelta(days=1)))  # a gap that ends at midnight: the next day has that slot
    return 0, sorted(slots)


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
    from croniter import CroniterError, croniter  # commands that only read need not load it

    fields = expression.lower().split()
    if len(fields) not in (5, 6, 7):
        raise Invalid(f"the cron expression {expression[:80]!r} has {len(fields)} fields, not five")
    for field in fields:
        if not _FIELD.fullmatch(field):
            raise Invalid(f"the cron field {field!r} may hold only numbers, month and day names, and * , - /")
    try:
        # croniter takes 9-9 for the whole cycle.
        plain = [_EQUAL_ENDS.sub(r"\1", field) for field in fields]
        expanded = croniter.expand(" ".join(plain))[0]
    except (CroniterError, ValueError) as error:
        raise Invalid(f"bad cron expression {expression!r}: {error}") from None
    values = [
        sorted(every if "*" in chosen else map(int, chosen)) for chosen, every in zip(expanded, _RANGES, strict=False)
    ]
    minutes, hours, days, months, weekdays, seconds, *_ = [*values, [0]]
    cron = Cron(
        tz=zone(tz),
        times=[
            (hour * 3600 + minute * 60 + second) * SECOND for hour in hours for minute in minutes for second in seconds
        ],
        days=frozenset(days),
        months=frozenset(months),
        weekdays=frozenset(weekday % 7 for weekday in weekdays),
        years=frozenset(values[6]) if len(values) > 6 and fields[6] != "*" else None,
        either_day=fields[2] != "*" and fields[4] != "*",
        follows_elapsed_time=fields[1].startswith("*"),
    )
    if not list(islice(cron._days(DAY, 1), 1)):
        raise Invalid(f"the cron expression {expression!r} names a date that never comes")
    return cron
