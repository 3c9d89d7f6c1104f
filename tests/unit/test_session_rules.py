"""Keys and reset decisions. The expected values are Hermes Agent 0.19.0's, except where a zone is named."""

import pytest

from hermes_es.domain.address import Address, conversation_of
from hermes_es.domain.reset import ResetPolicy
from hermes_es.domain.turns import read_command
from hermes_es.settings import SessionReset
from tests.support.clock import at


@pytest.mark.parametrize(
    ("source", "rules", "key"),
    [
        (("telegram", "dm", "1001", "7"), {}, "main:telegram:dm:1001"),
        (("telegram", "dm", "1001", "7", "55"), {}, "main:telegram:dm:1001:55"),
        (("telegram", "dm", "1001", "7"), {"profile": "default"}, "main:telegram:dm:1001"),
        (("telegram", "dm", "1001", "7"), {"profile": "coder"}, "coder:telegram:dm:1001"),
        (("telegram", "dm"), {}, "main:telegram:dm"),
        (("signal", "dm", "", "u1", "", "alt1"), {}, "main:signal:dm:alt1"),
        (("signal", "group", "g1", "u1", "", "alt1"), {}, "main:signal:group:g1:alt1"),
        (("telegram", "group", "-1002", "7"), {}, "main:telegram:group:-1002:7"),
        (("telegram", "group", "-1002", "7"), {"group_per_user": False}, "main:telegram:group:-1002"),
        (("telegram", "forum", "-1002", "7", "9"), {}, "main:telegram:forum:-1002:9"),
        (("telegram", "group", "-1002", "7", "9"), {"thread_per_user": True}, "main:telegram:group:-1002:9:7"),
        (("x", "group", "-1", "7", "9"), {"group_per_user": False, "thread_per_user": True}, "main:x:group:-1:9"),
        (("matrix", "group", "!r:a.org", "@fay:a.org"), {}, "main:matrix:group:!r:a.org:@fay:a.org"),
        (("whatsapp", "dm", "15550100123:47@s.whatsapp.net"), {}, "main:whatsapp:dm:15550100123"),
        (("whatsapp", "group", "1203@g.us", "+1555:2@s.whatsapp.net"), {}, "main:whatsapp:group:1203@g.us:1555"),
        (("whatsapp_cloud", "dm", "+15550100123"), {}, "main:whatsapp_cloud:dm:+15550100123"),
    ],
)
def test_keys_are_those_of_hermes(source, rules, key):
    names = ("platform", "chat_type", "chat_id", "user_id", "thread_id", "user_id_alt")
    assert conversation_of(Address(**dict(zip(names, source, strict=False))), **rules).key == f"agent:{key}"


@pytest.mark.parametrize(
    ("mode", "active", "now", "reason"),
    [
        ("none", "01T00:00", "13T12:00", None),
        ("idle", "13T10:00", "13T11:00", None),
        ("idle", "13T10:00", "13T11:00:00.000001", "idle"),
        ("idle", "13T10:00", "13T09:00", None),
        ("idle", "13T03:50", "13T04:10", None),
        ("daily", "13T03:00", "13T03:59:59.999999", None),
        ("daily", "13T03:59:59.999999", "13T04:00", "daily"),
        ("daily", "12T04:00", "13T03:59:59", None),
        ("daily", "12T03:59:59", "13T03:59:59", "daily"),
        ("daily", "12T23:00", "13T01:00", None),
        ("daily", "13T05:00", "13T20:00", None),
        ("both", "13T10:00", "13T10:30", None),
        ("both", "13T03:00", "13T04:00", "daily"),
        ("both", "13T03:30", "13T06:00", "idle"),
    ],
)
def test_reset_decisions_are_those_of_hermes(mode, active, now, reason):
    policy = ResetPolicy(mode=mode, idle_minutes=60, at_hour=4)
    assert policy.trigger(at(f"2026-10-{active}"), at(f"2026-10-{now}"), "UTC") == reason


def test_idle_time_is_elapsed_time_when_clocks_go_forward():
    policy = ResetPolicy(mode="idle", idle_minutes=60)
    assert policy.trigger(at("2026-03-08T01:50-05:00"), at("2026-03-08T03:10-04:00"), "America/New_York") is None


@pytest.mark.parametrize(
    ("active", "now", "reason"),
    [
        ("2027-01-05T01:59+01:00", "2027-01-05T02:00+01:00", "daily"),
        ("2027-01-05T02:30+01:00", "2027-01-05T03:30+01:00", None),
        ("2027-03-28T01:59+01:00", "2027-03-28T03:00+02:00", "daily"),
        ("2027-10-31T01:59+02:00", "2027-10-31T02:00+02:00", "daily"),
        ("2027-10-31T02:30+02:00", "2027-10-31T02:30+01:00", None),
    ],
)
def test_the_daily_hour_comes_once_a_day_in_the_configured_zone(active, now, reason):
    assert ResetPolicy(mode="daily", at_hour=2).trigger(at(active), at(now), "Europe/Berlin") == reason


@pytest.mark.parametrize(
    ("platform", "chat_type", "expected"),
    [
        ("telegram", "dm", ("both", 720, 4, True)),
        ("telegram", "group", ("idle", 240, 4, True)),
        ("slack", "group", ("none", 1440, 4, True)),
        ("discord", "group", ("daily", 1440, 6, True)),
        ("webhook", "dm", ("both", 720, 4, False)),
    ],
)
def test_the_platform_beats_the_chat_type_and_the_winner_is_used_whole(platform, chat_type, expected):
    rules = SessionReset(
        mode="both",
        idle_minutes=720,
        by_type={"group": {"mode": "idle", "idle_minutes": 240}},
        by_platform={"slack": {"mode": "none"}, "discord": {"mode": "daily", "at_hour": 6}},
    )
    policy = rules.policy(platform, chat_type)
    assert (policy.mode, policy.idle_minutes, policy.at_hour, policy.notify) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/NEW", ("new", "")),
        (" /reset please", ("new", "please")),
        ("/stop@my_bot", ("stop", "")),
        ("/q\ntwo\n lines", ("queue", "two\n lines")),
        ("/queue /new", ("queue", "/new")),
        ("/newer", (None, "/newer")),
        ("say /stop", (None, "say /stop")),
        ("/etc/hosts is gone", (None, "/etc/hosts is gone")),
    ],
)
def test_only_a_known_first_word_is_a_command(text, expected):
    assert read_command(text) == expected
