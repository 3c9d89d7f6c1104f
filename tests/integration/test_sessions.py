"""Conversations and their resets."""

import re

import pytest

from hermes_es.domain.errors import Invalid, NotFound, Refused
from tests.support.talk import KEY, answer, event_types, exchange, expire

IDLE = 'session_reset = {mode = "idle", idle_minutes = 120}'


def test_a_session_id_has_the_local_time_and_eight_digits(home, connect):
    (home / "config.toml").write_text('timezone = "Asia/Tokyo"\n')
    assert re.fullmatch("20270104_090000_[0-9a-f]{8}", connect().queue.send("hi").session_id)


def test_two_conversations_with_one_key_never_share_a_session(es):
    group = {"platform": "telegram", "chat_id": "-1002", "chat_type": "group"}
    person = es.queue.send("mine", user_id="55", **group)
    thread = es.queue.send("ours", user_id="7", thread_id="55", **group)
    assert (person.session_key, thread.session_key) == (key := "agent:main:telegram:group:-1002:55", f"{key}#2")
    assert person.session_id != thread.session_id
    assert es.queue.send("too", user_id="8", thread_id="55", **group).session_key == thread.session_key


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("mode", "pause", "reason"),
    [
        ("none", "400d", None),
        ("idle", "5h", None),
        ("idle", "7h", "idle"),
        ("daily", "3h", None),
        ("daily", "9h", "daily"),
        ("both", "5h", "daily"),
        ("both", "7h", "idle"),
    ],
)
def test_each_mode_resets_when_it_should(connect, clock, mode, pause, reason):
    es = connect(f'session_reset = {{mode = "{mode}", idle_minutes = 360}}')
    first = exchange(es)
    clock.advance(pause)
    second, session = exchange(es), es.sessions.get(KEY)
    assert (second.session_id != first.session_id, session.was_auto_reset) == (bool(reason), bool(reason))
    assert session.reset_reason == reason


def test_an_unknown_mode_is_an_error_rather_than_no_reset(connect):
    with pytest.raises(Invalid, match=r"session_reset\.mode"):
        connect('session_reset.mode = "IDLE"')


def test_a_reset_is_one_command_and_an_ended_session_stays_ended(connect, clock):
    es = connect('session_reset.mode = "daily"')
    old = exchange(es).session_id
    clock.run_until("2027-01-04 09:00")
    before = es.events.head()
    new = es.queue.send("morning").session_id
    assert [e.type for e in es.events.list(after=before)] == ["session.reset", "session.started", "message.accepted"]
    assert es.sessions.get(KEY, at=before + 1).session_id == old
    es.events.rebuild()
    assert connect().sessions.get(old).session_id == new != old
    ended = [(row.session_id, row.change, row.reason) for row in es.sessions.boundaries(KEY) if row.reason]
    assert ended == [(old, "session_reset", "daily")]


@pytest.mark.parametrize("expired_meanwhile", [False, True])
def test_the_user_is_told_of_a_reset_once_with_its_reason_and_the_old_id(connect, clock, expired_meanwhile):
    es = connect('session_reset = {mode = "idle", idle_minutes = 360}')
    old = exchange(es).session_id
    clock.advance("7h")
    if expired_meanwhile:
        expire(es)
        es = connect()
    receipt = es.queue.send("and then?")
    turn = answer(es)
    assert "was reset" in turn.prompt and es.turns.history(turn.id) == []
    notice = es.queue.get(receipt.id).notice
    assert "idle" in notice and old in notice
    es.queue.send("more")
    assert answer(es).prompt == "more"
    assert [message.notice for message in es.queue.messages(KEY)] == [None, notice, None]


def test_the_notice_outlasts_a_stopped_turn_and_comes_with_a_failure(connect, clock):
    es = connect(IDLE)
    exchange(es)
    clock.advance("3h")
    es.queue.send("one")
    es.turns.next()
    es.queue.send("/stop")
    receipt = es.queue.send("two")
    es.turns.fail(es.turns.next().id, "no model")
    assert re.search("has been reset.*no model", es.queue.get(receipt.id).notice, re.S)
    assert exchange(es).notice is None


@pytest.mark.parametrize(("extra", "platform"), [(", notify = false", "api"), ("", "webhook")])
def test_the_notice_can_be_turned_off_but_the_agent_still_hears(connect, clock, extra, platform):
    es = connect(IDLE.replace("}", extra + "}"))
    exchange(es, platform=platform)
    clock.advance("3h")
    receipt = es.queue.send("hi", platform=platform)
    assert "was reset" in answer(es).prompt
    assert es.queue.get(receipt.id).notice is None


def test_a_reset_drops_the_agents_own_session(connect, clock):
    es = connect(IDLE)
    es.queue.send("one")
    es.turns.complete(es.turns.next().id, "ok", agent_session="theirs")
    es.queue.send("two")
    assert answer(es).agent_session == "theirs"
    clock.advance("3h")
    es.queue.send("three")
    assert answer(es).agent_session is None


@pytest.mark.both_databases
def test_expiry_follows_each_override_and_then_appends_nothing(connect, clock):
    es = connect(
        """
        [session_reset]
        mode = "idle"
        idle_minutes = 720
        by_type.group = {mode = "idle", idle_minutes = 60}
        by_platform = {slack.mode = "none", discord = {mode = "daily", at_hour = 6}}
        """
    )
    for platform in ("telegram", "slack", "discord"):
        for chat_type in ("dm", "group"):
            exchange(es, platform=platform, chat_type=chat_type, chat_id=chat_type)

    def reset_after(pause):
        clock.advance(pause)
        expire(es)
        return {f"{s.platform} {s.chat_type}" for s in es.sessions.list() if s.was_auto_reset}

    assert reset_after("2h") == {"telegram group"}
    assert reset_after("4h") == {"telegram group", "discord dm", "discord group"}
    assert reset_after("7h") == {"telegram group", "discord dm", "discord group", "telegram dm"}
    head = es.events.head()
    reset_after("30d")
    assert es.events.head() == head


@pytest.mark.parametrize("turn_is_open", [False, True])
def test_unfinished_work_keeps_a_session_from_being_reset(connect, clock, turn_is_open):
    es = connect(IDLE + "\nliveness.inactivity_seconds = 0")
    first = es.queue.send("slow")
    if turn_is_open:
        es.turns.next()
    clock.advance("2d")
    expire(es)
    assert es.queue.send("still there?").session_id == first.session_id


@pytest.mark.parametrize("end", ["process", "operator"])
def test_a_hold_is_visible_and_ends_with_its_work_or_on_release(connect, clock, end):
    es = connect(IDLE)
    old = exchange(es).session_id
    es.sessions.hold(KEY, "preview server")
    clock.advance("2d")
    expire(es)
    assert (es.sessions.get(KEY).session_id, es.sessions.get(KEY).holds) == (old, ("preview server",))
    assert "Background work" in es.queue.get(es.queue.send("/status").id).reply
    es.sessions.release(KEY, "preview server" if end == "process" else None)
    expire(es)
    assert es.sessions.get(KEY).previous_session_id == old


def test_new_overrides_a_hold(es):
    old = exchange(es).session_id
    es.sessions.hold(KEY, "build")
    assert es.queue.send("/new").session_id != old
    assert (es.sessions.get(KEY).holds, es.sessions.get(KEY).was_auto_reset) == ((), False)


def test_what_is_not_a_persons_message_does_not_keep_a_session_fresh(connect, clock):
    es = connect('session_reset.mode = "daily"')
    old = exchange(es).session_id
    for _ in range(4):
        clock.advance("2h")
        es.sessions.hold(KEY, "heartbeat")
        es.sessions.release(KEY)
        assert es.queue.send("/status").session_id == old
    clock.run_until("2027-01-04 09:00")
    assert es.queue.send("morning").session_id != old


def test_status_creates_no_session(es):
    assert "No session yet" in es.queue.get(es.queue.send("/status").id).reply
    assert es.sessions.list() == []
    with pytest.raises(Refused, match="no session to suspend"):
        es.sessions.suspend(KEY)


def test_get_or_create_keeps_a_session_in_use_and_gives_the_notice_once(connect, clock):
    es = connect(IDLE)
    first = es.sessions.get_or_create("irc", "#ops")
    for _ in range(3):
        clock.advance("2h")
        assert es.sessions.get_or_create("irc", "#ops").session_id == first.session_id
    clock.advance("2h1s")
    fresh = es.sessions.get_or_create("irc", "#ops")
    assert (first.notice, fresh.reset_reason) == (None, "idle") and first.session_id in fresh.notice
    assert es.sessions.get_or_create("irc", "#ops").notice is None


def test_the_embedding_programs_processes_hold_a_session_but_not_a_suspended_one(connect, clock):
    es = connect(IDLE)
    first, running = es.sessions.get_or_create("irc", 1), {"agent:main:irc:dm:1"}

    def look_up_later():
        clock.advance("3h")
        return es.sessions.get_or_create("irc", 1, has_active_processes=running.__contains__)

    assert look_up_later().session_id == first.session_id
    es.sessions.suspend(first.key)
    assert look_up_later().reset_reason == "suspended"
    assert look_up_later().holds == ("has_active_processes",)
    running.clear()
    assert look_up_later().reset_reason == "idle"


def test_an_operators_reset_clears_the_work_and_the_user_hears_of_it(es):
    old = es.queue.send("one")
    es.sessions.reset(KEY)
    assert es.queue.get(old.id).status == "cleared"
    assert old.session_id in exchange(es).notice
    es.queue.send("/new")
    assert exchange(es).notice is None


def test_suspending_moves_waiting_messages_to_a_new_session_at_once(es):
    running = es.queue.send("one")
    es.turns.next()
    es.queue.send("two")
    es.sessions.suspend(KEY)
    turn = answer(es)
    assert (turn.message, es.queue.get(running.id).status) == ("two", "stopped")
    assert turn.session_id != running.session_id
    assert event_types(es, "session.")[-3:] == ["session.suspended", "session.reset", "session.started"]


def test_bad_names_are_refused(es):
    exchange(es)
    with pytest.raises(NotFound, match="no session 'nobody'"):
        es.sessions.reset("nobody")
    with pytest.raises(Invalid, match="one line"):
        es.sessions.hold(KEY, "two\nlines")
