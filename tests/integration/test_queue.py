"""The queue, the slash commands, and what users are told."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_es.domain.errors import Invalid, QueueFull, Refused, TooLarge
from tests.support.talk import KEY, answer, crash, event_types, exchange


def send_during_a_turn(es, *texts):
    es.queue.send("m1")
    return es.turns.next(), [es.queue.send(text) for text in texts]


def drain(es, key=None):
    """The texts that each remaining turn is given."""
    taken = []
    while turn := es.turns.next(key):
        taken.append([*turn.overwritten, turn.message])
        es.turns.complete(turn.id, "ok")
    return taken


@pytest.mark.both_databases
def test_latest_gives_one_turn_that_sees_every_text_and_records_each_replacement(es):
    turn, receipts = send_during_a_turn(es, "m2", "m3", "m4", "m5")
    assert [(row.text, row.overwritten, row.place) for row in es.queue.list()] == [("m5", ["m2", "m3", "m4"], 0)]
    assert es.turns.next() is None
    es.turns.complete(turn.id, "ok")
    assert answer(es, "all four").prompt == "m2\n\nm3\n\nm4\n\nm5"
    outcomes = [es.queue.get(receipt.id) for receipt in receipts]
    assert [outcome.superseded_by for outcome in outcomes] == [*(receipt.id for receipt in receipts[1:]), None]
    assert {outcome.reply for outcome in outcomes} == {"all four"}
    assert len(event_types(es, "message.superseded")) == 3


def test_fifo_gives_each_message_its_turn_in_order(connect):
    es = connect('queue.mode = "fifo"')
    turn, _ = send_during_a_turn(es, "m2", "m3", "m4", "m5")
    es.turns.complete(turn.id, "ok")
    assert drain(es) == [["m2"], ["m3"], ["m4"], ["m5"]]


def test_interrupt_stops_the_turn_for_a_plain_message_only(connect):
    es = connect('queue.mode = "interrupt"')
    turn, _ = send_during_a_turn(es, "/queue m2", "/status")
    es.turns.progress(turn.id)
    es.queue.send("m3")
    es.queue.send("m4")
    assert es.turns.complete(turn.id, "too late").status == "stopped"
    assert drain(es) == [["m2"], ["m3"], ["m4"]]


def test_queue_items_start_after_a_normal_end_and_are_never_merged(es):
    turn, _ = send_during_a_turn(es, "a", *(f"/queue q{n}" for n in range(10)), "b", "c")
    es.turns.complete(turn.id, "ok")
    assert drain(es) == [["a"], *([f"q{n}"] for n in range(10)), ["b", "c"]]


def test_nobody_overwrites_another_persons_message(es):
    for user, text in [("ann", "a1"), ("bob", "b1"), ("bob", "b2"), ("ann", "a2")]:
        es.queue.send(text, chat_type="group", thread_id="9", user_id=user)
    assert drain(es) == [["a1"], ["b1", "b2"], ["a2"]]


def test_queue_without_text_explains_itself(es):
    assert es.queue.get(es.queue.send("/queue  ").id).reply.startswith("Usage")
    assert es.turns.next() is None


@pytest.mark.both_databases
@pytest.mark.parametrize(("command", "keeps_session"), [("/stop", True), ("/new", False), ("/reset", False)])
def test_a_stopped_turns_reply_is_refused_and_the_next_is_delivered(connect, command, keeps_session):
    es = connect('telegram.token = "t"')
    chat = {"platform": "telegram", "chat_id": "1"}
    first = es.queue.send("one", **chat)
    old = es.turns.next()
    waiting = [es.queue.send(text, **chat) for text in ("a", "b", "/q c")]
    assert (es.queue.send(command, **chat).session_id == first.session_id) == keeps_session
    assert [es.queue.get(r.id).status for r in (first, *waiting)] == ["stopped", "cleared", "cleared", "cleared"]
    es.queue.send("two", **chat)
    new = es.turns.next()
    with pytest.raises(Refused):
        es.turns.progress(old.id)
    es.turns.complete(old.id, "late")
    es.turns.complete(new.id, "second")
    notice, reply = reversed(es.deliveries.list())
    assert "Cleared 3 waiting messages" in notice.text and reply.text == "second"
    assert [event.data["reply"] for event in es.events.list() if event.type == "turn.late_result"] == ["late"]


def test_status_tells_of_the_turn_and_the_queue_and_changes_nothing(es, clock):
    send_during_a_turn(es, "a", "/q b")
    before = es.sessions.get(KEY)
    clock.advance("1m")
    assert (
        es.queue.get(es.queue.send("/status").id).reply == f"Session {before.session_id} is busy. Turns: 0. Waiting: 2."
    )
    assert es.sessions.get(KEY) == before


def test_replies_failures_and_the_reset_notice_go_through_the_outbox(connect, clock):
    es = connect('telegram.token = "t"\nsession_reset.mode = "idle"')
    chat = {"platform": "telegram", "chat_id": "1", "thread_id": "5"}
    es.queue.send("one", **chat)
    turn = es.turns.next()
    es.queue.send("two", **chat)
    es.turns.fail(turn.id, "the model is down\nsecret stderr")
    answer(es, "second")
    clock.advance("2d")
    exchange(es, **chat)
    failure, reply, after_reset = reversed(es.deliveries.list())
    assert failure.text == "Your message could not be answered: the model is down"
    assert (reply.text, reply.target) == ("second", "telegram:1:5")
    assert after_reset.text.startswith("Session has been reset") and after_reset.text.endswith("\n\nok")


def test_a_turn_that_falls_silent_fails_and_the_queue_moves_on(es, clock):
    turn, _ = send_during_a_turn(es, "m2")
    for _ in range(5):
        clock.advance("2h")
        es.recovery.sweep()
        es.turns.progress(turn.id)
    clock.advance("2h1s")
    assert answer(es).message == "m2"
    failed = es.queue.get(turn.messages[0])
    assert (failed.status, failed.reason) == ("failed", "owner_wedged") and "no sign of life" in failed.notice


@pytest.mark.parametrize("mode", ["latest", "fifo"])
def test_a_full_queue_refuses_by_name_and_still_obeys_commands(connect, mode):
    es = connect(f'limits.waiting_messages = 2\nqueue.mode = "{mode}"')
    send_during_a_turn(es, "a", "b")
    head = es.events.head()
    for text in ("c", "/queue c"):
        with pytest.raises(QueueFull, match=r"limits\.waiting_messages"):
            es.queue.send(text, message_id=3)
    assert es.events.head() == head
    es.queue.send("elsewhere", chat_id="other")
    es.queue.send("/stop")
    assert not es.queue.send("c", message_id=3).duplicate


def test_a_message_may_have_one_mebibyte_and_no_more(es):
    with pytest.raises(TooLarge, match=r"limits\.message_bytes"):
        es.queue.send("é" * 2**19 + "x")
    assert es.events.head() == 0
    es.queue.send("é" * 2**19)
    assert answer(es).message == "é" * 2**19


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"text": " \n"}, "empty"),
        ({"text": "\ud800"}, "Unicode"),
        ({"chat_id": ""}, "chat_id"),
        ({"platform": "a\nb"}, "platform"),
        ({"message_id": "\ud800"}, "message_id"),
        ({"userid": "7"}, "userid"),
    ],
)
def test_a_bad_message_is_refused_and_leaves_no_trace(es, fields, cause):
    with pytest.raises(Invalid, match=cause):
        es.queue.send(**{"text": "hi", **fields})
    assert es.events.head() == 0


@pytest.mark.both_databases
def test_a_repeated_message_is_ignored_across_profiles_resets_and_restarts(es, connect, clock):
    first = exchange(es, message_id=42)
    clock.advance("52m")
    other_profile = connect('sessions.profile = "coder"')
    es.queue.send("/new")
    crash(es)
    head = es.events.head()
    for connection in (other_profile, es):
        again = connection.queue.send("hello", message_id="42")
        assert (again.duplicate, again.id, again.session_id) == (True, first.id, first.session_id)
    assert es.events.head() == head
    assert not es.queue.send("hello", chat_id="other", message_id=42).duplicate
    assert not es.queue.send("hello", platform="irc", message_id=42).duplicate


def test_a_repeated_command_is_obeyed_once(es):
    session_id = es.queue.send("/new", message_id=1).session_id
    again = es.queue.send("/new", message_id=1)
    assert es.sessions.get(KEY).session_id == session_id == again.session_id


def test_sessions_take_turns_in_the_order_in_which_they_waited(es):
    for chat in "abc":
        es.queue.send(chat, chat_id=chat)
    es.queue.send("a again", chat_id="a")
    assert drain(es) == [["a", "a again"], ["b"], ["c"]]
    for text in ("/q a1", "/q a2", "b"):
        es.queue.send(text, chat_id=text.removeprefix("/q ")[0])
    assert drain(es) == [["a1"], ["b"], ["a2"]]


WORDS = st.sampled_from(["/new", "/reset", "/stop", "/status", "/queue", "/q", "/Q@bot", "/", "//new", "/new@", "hi"])
TEXTS = st.tuples(WORDS, st.sampled_from(["", " ", "\n", "\u2003"]), st.one_of(WORDS, st.text(max_size=8))).map("".join)
STEPS = st.one_of(TEXTS, TEXTS, st.sampled_from([1, 1, 2, 3, 4, 5, 6]))


@pytest.mark.parametrize("mode", ["latest", "fifo", "interrupt"])
def test_any_mix_of_commands_and_crashes_accounts_for_every_message_in_order(connect, clock, mode):
    es = connect(f'queue.mode = "{mode}"\nsession_reset.mode = "idle"\nrecovery.max_restarts = 2')
    chats = iter(range(10**6))

    @settings(max_examples=40)
    @given(st.lists(STEPS, min_size=5, max_size=25))
    def check(steps):
        chat, turns = next(chats), []
        sent = [es.queue.send("first", chat_id=chat)]
        key = sent[0].session_key
        actions = {
            1: lambda: turns.extend(filter(None, [es.turns.next(key)])),
            2: lambda: turns and es.turns.complete(turns.pop(0).id, "ok"),
            3: lambda: turns and es.turns.fail(turns.pop(0).id, "no"),
            4: lambda: crash(es),
            5: lambda: clock.advance("2d"),
            6: lambda: es.sessions.suspend(key),
        }
        for step in steps:
            actions[step]() if step in actions else sent.append(es.queue.send(step, chat_id=chat))
        for turn in turns:
            es.turns.complete(turn.id, "ok")
        drain(es, key)
        outcomes = [es.queue.get(receipt.id) for receipt in sent]
        assert {outcome.status for outcome in outcomes} <= {"answered", "failed", "stopped", "cleared"}
        assert all(outcome.reply for outcome in outcomes if outcome.kind == "command")
        taken = [id for turn in reversed(es.turns.list(key)) if not turn.resumes for id in turn.messages]
        assert taken == [m.id for m in outcomes if m.kind != "command" and m.status != "cleared"]

    check()
    assert es.events.verify().findings == []


PIECES = ["/", "/queue", "/q", "/new", "/STOP", "/status", "@bot", "x", " ", "\n", "\t", "\xa0", "\0", "\ud800", "İ"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=4).map("".join))
def test_any_text_is_obeyed_or_kept_for_the_agent_or_refused_as_invalid(es, text):
    try:
        message = es.queue.get(es.queue.send(text, chat_id=1).id)
    except Invalid:
        assert not text.strip() or "\ud800" in text
        return
    if message.kind == "command":
        assert message.reply and text.lstrip().startswith("/")
    elif message.kind == "queued":
        assert message.text == text.split(None, 1)[1]
    else:
        assert message.text == text
