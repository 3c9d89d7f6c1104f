"""Reading schedules, and the instants that they name."""

from bisect import bisect_right
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hermes_es.domain.address import read_target
from hermes_es.domain.errors import Invalid
from hermes_es.domain.schedule import cron, read_schedule
from hermes_es.domain.times import DAY, END_OF_TIME, HOUR, MINUTE, SECOND, instant, local, read_time, show_time, utc
from tests.support.clock import at

NOW = at("2026-01-14 10:17:23")
BERLIN, NEW_YORK = "Europe/Berlin", "America/New_York"


def upcoming(text, tz="UTC", now=NOW, count=3):
    schedule = read_schedule(text, tz, now)
    return schedule.upcoming(schedule.first(now), count)


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("30m", ["01-14 10:47:23"]),
        ("in 30m", ["01-14 10:47:23"]),
        ("in 5s", ["01-14 10:17:28"]),
        ("2 HRS", ["01-14 12:17:23"]),
        ("1h30m", ["01-14 11:47:23"]),
        ("20260203T140000", ["02-03 14:00"]),
        ("2026-02-03", ["02-03 00:00"]),
        ("2026-02-03T14:00:00+05:30", ["02-03 08:30"]),
        ("2026-01-14T10:16:00", ["01-14 10:16"]),
        ("EVERY 90 mins", ["01-14 11:47:23", "01-14 13:17:23", "01-14 14:47:23"]),
        ("every 30s", ["01-14 10:17:53", "01-14 10:18:23", "01-14 10:18:53"]),
        ("every hour", ["01-14 11:17:23", "01-14 12:17:23", "01-14 13:17:23"]),
        ("every monday 9am", ["01-19 09:00", "01-26 09:00", "02-02 09:00"]),
        ("weekdays at 9am", ["01-15 09:00", "01-16 09:00", "01-19 09:00"]),
        ("tues and thurs at 9:30 pm", ["01-15 21:30", "01-20 21:30", "01-22 21:30"]),
        ("weekends at noon", ["01-17 12:00", "01-18 12:00", "01-24 12:00"]),
        ("every day at 12am", ["01-15 00:00", "01-16 00:00", "01-17 00:00"]),
        ("@daily", ["01-15 00:00", "01-16 00:00", "01-17 00:00"]),
        ("  0  9 * * MON ", ["01-19 09:00", "01-26 09:00", "02-02 09:00"]),
        ("*/7 * * * *", ["01-14 10:21", "01-14 10:28", "01-14 10:35"]),
        ("5/20 * * * *", ["01-14 10:25", "01-14 10:45", "01-14 11:05"]),
        ("0 22-2 * * *", ["01-14 22:00", "01-14 23:00", "01-15 00:00"]),
        ("0 9 * * 7", ["01-18 09:00", "01-25 09:00", "02-01 09:00"]),
        ("0 9 * * 5-1", ["01-16 09:00", "01-17 09:00", "01-18 09:00"]),
        ("0 0 31 * *", ["01-31 00:00", "03-31 00:00", "05-31 00:00"]),
        ("0 0 1 */3 *", ["04-01 00:00", "07-01 00:00", "10-01 00:00"]),
        ("0 0 1-31 * 1", ["01-15 00:00", "01-16 00:00", "01-17 00:00"]),
        ("0 0 30 2 1", ["02-02 00:00", "02-09 00:00", "02-16 00:00"]),
    ],
)
def test_each_form_gives_its_times(text, times):
    assert upcoming(text) == [at(f"2026-{time}") for time in times]


@pytest.mark.parametrize(
    ("text", "tz", "now", "times"),
    [
        ("0 9 * * 1-5", BERLIN, "2027-03-26 09:00+01:00", ["03-29 09:00+0200"]),
        ("30 2 * * *", BERLIN, "2027-03-27 12:00Z", ["03-28 03:00+0200", "03-29 02:30+0200"]),
        ("30 2 * * *", BERLIN, "2027-10-30 12:00Z", ["10-31 02:30+0200", "11-01 02:30+0100"]),
        ("0 0 * * *", BERLIN, "2026-03-28 12:00Z", ["03-29 00:00+0100", "03-30 00:00+0200"]),
        ("0,30 2,3 * * *", BERLIN, "2026-03-28 12:00Z", ["03-29 03:00+0200", "03-29 03:30+0200"]),
        ("0 * * * *", BERLIN, "2026-10-25 01:10+02:00", ["10-25 02:00+0200", "10-25 02:00+0100"]),
        ("*/30 * * * *", BERLIN, "2026-03-29 01:10+01:00", ["03-29 01:30+0100", "03-29 03:00+0200"]),
        ("every 1d", BERLIN, "2026-03-28 09:00+01:00", ["03-29 10:00+0200", "03-30 10:00+0200"]),
        ("2h", BERLIN, "2026-03-29 01:30+01:00", ["03-29 04:30+0200"]),
        ("10m", BERLIN, "2026-10-25 02:15+01:00", ["10-25 02:25+0100"]),
        ("2026-10-25T02:30", BERLIN, "2026-10-23 12:00Z", ["10-25 02:30+0200"]),
        ("2026-03-08T02:30", NEW_YORK, "2026-03-06 12:00Z", ["03-08 03:30-0400"]),
        ("30 1 * * *", NEW_YORK, "2026-10-31 12:00Z", ["11-01 01:30-0400", "11-02 01:30-0500"]),
        ("0 9 * * *", "Asia/Kolkata", "2026-01-14 12:00Z", ["01-15 09:00+0530"]),
    ],
)
def test_times_are_right_when_the_clocks_change(text, tz, now, times):
    assert [f"{local(slot, tz):%m-%d %H:%M%z}" for slot in upcoming(text, tz, at(now), len(times))] == times


def test_either_day_field_may_match_even_when_one_starts_with_a_star():
    assert [utc(slot).day for slot in upcoming("0 9 */2 * 1", now=at("2027-01-01"), count=4)] == [1, 3, 4, 5]


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("0 9-9 * * *", "0 9 * * *"),
        ("0 1,09-9/2 * * *", "0 1,9 * * *"),
        ("0 0 1 jan-1 *", "0 0 1 1 *"),
        ("0 0 * * sun-0", "0 0 * * 0"),
        ("0 0 * * 7-0", "0 0 * * 0"),
        ("0 0 * * 7-7", "0 0 * * 0"),
        ("0 0 * * 0-7", "0 0 * * *"),
        ("59/5 * * * *", "59 * * * *"),
    ],
)
def test_a_range_with_equal_ends_is_that_one_value(text, same):
    assert upcoming(text) == upcoming(same)


def test_a_leap_day_is_found_across_a_century_that_has_none():
    assert upcoming("0 0 29 2 *", now=at("2096-03-01"), count=1) == [at("2104-02-29")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0 0 31 2 *", "never comes"),
        ("0 0 30 2 *", "never comes"),
        ("0 0 9 * * *", r"seconds first it means '0 9 \* \* \*'.*seconds last, '0 0 9 \* \*'"),
        ("*/30 * * * * *", "every 30s"),
        ("0 9 1 1 * 0 2027", "7 fields"),
        ("R 9 * * *", "may hold only"),
        ("0 0 L * *", "may hold only"),
        ("0 9 * * 1#2", "may hold only"),
        ("60 * * * *", "minute: it takes 0 to 59"),
        ("0 24 * * *", "hour: it takes 0 to 23"),
        ("0 0 * mon-mon *", "month"),
        ("1-1-1 * * * *", "minute"),
        ("*/0 * * * *", "minute"),
        ("every 0m", "at least a second"),
        ("every monday 13pm", "does not exist"),
        ("2026-01-14T10:15:00", "2m23s in the past"),
        ("2026-02-30T10:00", "not a time"),
        ("in 999999999999w", "past the year"),
        *((text, "these forms work") for text in ("", "* * * *", "1.5h", "-5m", "daily", "Tomorrow")),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_the_reason(text, words):
    with pytest.raises(Invalid, match=words):
        read_schedule(text, "UTC", NOW)


def test_a_stored_expression_keeps_hermess_seconds_and_years():
    assert cron("", "UTC", "* * * * * */15").upcoming(NOW, 3)[1:] == [NOW + 7 * SECOND, NOW + 22 * SECOND]
    assert cron("", "UTC", "0 9 1 1 * 0 2027").upcoming(NOW, 5) == [NOW, at("2027-01-01 09:00")]


ZONES = (
    *(BERLIN, NEW_YORK, "Europe/Dublin", "Australia/Lord_Howe", "Pacific/Chatham", "Antarctica/Troll"),
    *("America/Havana", "America/Santiago", "America/Nuuk", "America/Sao_Paulo", "America/St_Johns"),
    *("Asia/Beirut", "Asia/Tehran", "Asia/Pyongyang", "Africa/Cairo", "Africa/Casablanca", "Atlantic/Azores"),
)


@cache
def clock_changes():
    days = range(at("2015-01-01"), at("2028-01-01"), DAY)
    found = [
        (tz, day) for tz in ZONES for day in days if local(day, tz).utcoffset() != local(day + DAY, tz).utcoffset()
    ]
    return [("Pacific/Apia", at("2011-12-30")), *found]  # Samoa left that whole day out


@st.composite
def field(draw, low, high, likely=()):
    """A cron field as text, and the values that it stands for."""
    number = st.sampled_from(likely) | st.integers(low, high) if likely else st.integers(low, high)
    kind, step = draw(st.sampled_from(["*", "*", "list", "list", "range", "*/"])), draw(st.integers(1, high))
    if kind == "list":
        values = draw(st.lists(number, min_size=1, max_size=3))
        return ",".join(map(str, values)), set(values)
    if kind == "range":
        first, last = sorted((draw(number), draw(number)))
        return f"{first}-{last}/{step}", set(range(first, last + 1, step))
    return ("*", set(range(low, high + 1))) if kind == "*" else (f"*/{step}", set(range(low, high + 1, step)))


def fields(rare_days):
    days = [field(1, 31), field(1, 12), field(0, 7)]
    if not rare_days:
        days = [st.just(("*", set(range(32)))) | day for day in days]
    return st.tuples(field(0, 59, (0, 15, 30, 45)), field(0, 23, (0, 1, 2, 3, 23)), *days)


def watch_the_clock(parts, tz, start, end):
    """The slots in (start, end], as found by looking at the wall clock once a minute."""
    (_, minutes), (hour_text, hours), (day_text, days), (_, months), (weekday_text, weekdays) = parts

    def matches(wall):
        if wall.minute not in minutes or wall.hour not in hours or wall.month not in months:
            return False
        by_date, by_weekday = wall.day in days, wall.isoweekday() % 7 in {day % 7 for day in weekdays}
        return by_date and by_weekday if "*" in (day_text, weekday_text) else by_date or by_weekday

    slots, reached, minute = [], local(start, tz).replace(tzinfo=None), timedelta(minutes=1)
    for now in range(start + MINUTE, end + 1, MINUTE):
        wall = local(now, tz).replace(tzinfo=None)
        newly_passed = [reached + minute * n for n in range(1, (wall - reached) // minute + 1)]
        reached = max(reached, wall)
        if any(map(matches, [wall] if hour_text.startswith("*") else newly_passed)):
            slots.append(now)
    return slots


@settings(max_examples=120)
@given(fields(rare_days=False), st.data())
def test_after_latest_and_count_agree_with_watching_the_clock(parts, data):
    tz, day = data.draw(st.sampled_from(clock_changes()))
    start, end = day - DAY, day + 2 * DAY
    slots = watch_the_clock(parts, tz, start, end)
    try:
        schedule = read_schedule(" ".join(text for text, _ in parts), tz, start)
    except Invalid as error:
        assert "never comes" in str(error) and not slots
        return
    assert schedule.count(start, end) == len(slots)
    for probe in (*range(start, end, HOUR + 1), *slots[::7], *(slot - 1 for slot in slots[::7])):
        index = bisect_right(slots, probe)
        assert schedule.count(start, probe) == index
        assert schedule.after(probe) == slots[index] if index < len(slots) else schedule.after(probe) > end
        assert schedule.latest(probe) == slots[index - 1] if index else schedule.latest(probe) <= start


@settings(max_examples=300)
@given(fields(rare_days=True), st.sampled_from(["UTC", BERLIN, NEW_YORK]), st.integers(0, 400))
def test_cronsim_is_of_the_same_opinion(parts, tz, days):
    minute, hour, day, month, weekday = (text for text, _ in parts)
    # It follows Vixie cron where this does not: in a day field that starts with a star, and in a starred minute.
    day, weekday = (day, "*") if "*/" in day + weekday else (day, weekday)
    minute = ",".join(map(str, parts[0][1]))
    text, now = f"{minute} {hour} {day} {month} {weekday}", NOW + days * DAY
    if day != "*" and min(parts[2][1]) > 28:  # it refuses a date that some month lacks
        text = text.replace(f" {month} {weekday}", f" * {weekday}") if month != "*" else text
    theirs = CronSim(text, datetime.fromtimestamp(now // SECOND, ZoneInfo(tz)))
    assert upcoming(text, tz, now, 12) == [instant(time) for time in islice(theirs, 12)]


@given(st.integers(1, 10**6), st.integers(-(10**14), 10**14), st.integers(0, 10**14))
def test_an_interval_keeps_its_phase(seconds, shift, span):
    schedule, now = read_schedule(f"every {seconds}s", BERLIN, NOW), NOW + shift
    after, latest = schedule.after(now), schedule.latest(now)
    assert latest <= now < after == latest + seconds * SECOND
    assert (after - NOW) % (seconds * SECOND) == 0
    assert schedule.count(now, now + span) == len(range(after, now + span + 1, seconds * SECOND))


WORDS = (
    *("every ", "in ", " at ", " ago", "am", "pm", "noon", "mon", "jan", "day", "today", "yesterday", "now", "@daily"),
    *("*", "* ", "0 ", "/", "-", ",", ":", " ", "T", "Z", "+", ".", "m", "w", "s", "0", "7", "24", "59", "٣", "²"),
    *("9" * 12, "9" * 5000, "0001-01-01", "1970-01-01", "9999-12-31", "2027-03-28", "23:59", "\0", "\ud800", "İ"),
    *("telegram:", "matrix:", "$"),
)
TEXTS = st.lists(st.sampled_from(WORDS), max_size=10).map("".join) | st.text(max_size=20)
CRONS = st.lists(st.text("0123456789*/,-", min_size=1, max_size=5) | st.just("*"), min_size=5, max_size=5).map(" ".join)


@settings(max_examples=1000)
@given(TEXTS | CRONS, st.sampled_from(["UTC", "Pacific/Kiritimati", "America/Adak"]), st.sampled_from([0, NOW]))
@example("9998-12-31T23:59:59-23:59", "UTC", NOW)
@example("telegram:\ud800", "UTC", NOW)
@example("* * * * *", "Pacific/Kiritimati", END_OF_TIME - 1)
def test_any_text_is_read_or_refused_as_invalid(text, tz, now):
    with suppress(Invalid):
        schedule = read_schedule(text, tz, now)
        for slot in schedule.upcoming(schedule.first(now), 2):
            assert schedule.reading and show_time(slot, tz) and schedule.latest(slot) == slot
    with suppress(Invalid):
        assert 0 <= read_time(text, now, tz) < END_OF_TIME
    with suppress(Invalid):
        assert read_target(str(read_target(text))) == read_target(text)


@given(TEXTS | st.sampled_from(["../x", "/etc/passwd", "Europe", "x" * 5000, "tzdata.zi", "__init__.py"]))
def test_any_zone_is_found_or_refused_as_invalid(name):
    with suppress(Invalid):
        assert read_schedule("@daily", name, NOW).after(NOW) > NOW


@settings(max_examples=40)
@given(fields(rare_days=True), st.sampled_from([BERLIN, "America/Havana", "Pacific/Apia"]), st.integers(0, 1200))
def test_a_long_gap_counts_as_the_sum_of_its_days(parts, tz, days):
    texts, start = [text for text, _ in parts], 1_300_000_000 * SECOND
    if min(parts[2][1]) > 28:
        texts[3] = "*"  # or the date may never come
    schedule = read_schedule(" ".join(texts), tz, NOW)
    each = [schedule.count(start + day * DAY, start + (day + 1) * DAY) for day in range(days)]
    assert schedule.count(start, start + days * DAY) == sum(each)
