"""What becomes of sessions when their node crashes or stops."""

import time

import pytest

from hermes_es.commands import recovery
from hermes_es.domain.times import MINUTE
from tests.support.talk import KEY, answer, crash, event_types, exchange


def marks(es):
    return {s.key.rpartition(":")[2]: (s.resume_reason, s.restart_count, s.suspended) for s in es.recovery.list()}


def stop(es, restart=False):
    es.wiring.store.execute(lambda tx: recovery.stop(tx, es.wiring.node.id, restart=restart), "test")
    es.wiring.node.leave()


def take_all(es):
    return list(iter(es.turns.next, None))


@pytest.mark.both_databases
def test_a_crash_marks_open_turns_however_old_and_sessions_in_recent_use(connect, clock):
    es = connect("liveness.inactivity_seconds = 0")
    es.queue.send("slow", chat_id="open")
    es.turns.next()
    clock.advance("3d")
    exchange(es, chat_id="old")
    clock.advance("1s")
    exchange(es, chat_id="recent")
    clock.advance("120s")
    exchange(es, chat_id="last")
    crash(es)
    recent = ("restart_interrupted", 0, False)
    assert marks(es) == {"open": ("restart_interrupted", 1, False), "recent": recent, "last": recent}
    assert [turn.message for turn in take_all(es)] == ["slow"]


def test_recent_counts_back_from_the_crash_and_not_from_the_next_start(es, clock):
    clock.run_until(time.time_ns() // 1000 + MINUTE)  # a node's signs of life are on the host's clock
    exchange(es)
    es.wiring.node.release()
    clock.advance("9h")
    es.recovery.sweep()
    assert list(marks(es)) == ["default"]


def test_a_clean_stop_marks_nothing(es):
    exchange(es)
    stop(es)
    es.recovery.sweep()
    assert marks(es) == {}


@pytest.mark.parametrize(("restart", "reason"), [(False, "shutdown_timeout"), (True, "restart_timeout")])
def test_a_turn_that_outlasts_the_drain_is_marked_and_counted(es, restart, reason):
    es.queue.send("slow")
    es.turns.next()
    es.queue.send("waiting")
    stop(es, restart)
    assert marks(es) == {"default": (reason, 1, False)}
    assert [answer(es).message, answer(es).message] == ["slow", "waiting"]


def test_the_resumed_turn_has_the_request_and_hears_that_its_last_action_may_have_happened(es):
    es.queue.send("back up, then")
    receipt = es.queue.send("reboot the host")
    first = es.turns.next()
    crash(es)
    resumed = answer(es, "done")
    assert (resumed.resumes, resumed.session_id) == (first.id, first.session_id)
    assert "interrupted" in resumed.prompt and "last action may or may not have happened" in resumed.prompt
    assert resumed.prompt.endswith("back up, then\n\nreboot the host")
    assert (es.queue.get(receipt.id).reply, marks(es)) == ("done", {})


def test_a_marked_session_with_nothing_unfinished_tells_only_its_next_turn(es):
    exchange(es)
    crash(es)
    assert es.turns.next() is None
    assert es.sessions.get_or_create("api", "default").resume_pending
    es.queue.send("one")
    assert "restart" in answer(es).prompt
    es.queue.send("two")
    assert answer(es).prompt == "two"


@pytest.mark.both_databases
def test_a_turn_that_hangs_through_three_restarts_suspends_its_session(connect):
    es = connect('telegram.token = "t"')
    receipt = es.queue.send("hang", platform="telegram", chat_id=1)
    for count in (1, 2, 3):
        assert es.turns.next().message == "hang"
        es.wiring.node.release()
        es = connect()
        es.recovery.sweep()
        assert marks(es) == {"1": ("restart_interrupted", count, count == 3)}
    assert es.turns.next() is None
    assert es.queue.get(receipt.id).status == "failed"
    assert ["suspended" in delivery.text for delivery in es.deliveries.list()] == [True]
    after = exchange(es, platform="telegram", chat_id=1)
    assert after.session_id != receipt.session_id and "suspended" in after.notice
    assert marks(es) == {}


def test_messages_that_wait_behind_a_poisoned_turn_get_a_new_session_at_once(es):
    poisoned = es.queue.send("hang")
    es.turns.next()
    es.queue.send("innocent")
    for _ in range(3):
        es.turns.next()
        crash(es)
    turn = answer(es)
    assert turn.message == "innocent" and turn.session_id != poisoned.session_id


def test_only_restarts_during_a_turn_count(es):
    es.queue.send("slow")
    es.turns.next()
    crash(es)
    for chat in range(4):
        exchange(es, chat_id=chat)
        crash(es)
    assert marks(es)["default"] == ("restart_interrupted", 1, False)


def test_a_failure_leaves_the_marks_and_a_reply_or_a_new_session_clears_them(es):
    for clear in (lambda: exchange(es), lambda: es.queue.send("/new")):
        es.queue.send("slow")
        es.turns.next()
        crash(es)
        es.turns.fail(es.turns.next().id, "no model")
        assert marks(es) == {"default": ("restart_interrupted", 1, False)}
        clear()
        assert marks(es) == {}


@pytest.mark.parametrize("order", [("poison", "a", "b"), ("a", "poison", "b"), ("a", "b", "poison")])
def test_a_poisoned_session_does_not_get_its_neighbours_suspended(es, order):
    receipts = {chat: es.queue.send(chat, chat_id=chat) for chat in order}
    while turns := take_all(es):
        if any(turn.message == "poison" for turn in turns):
            crash(es)
        else:
            for turn in turns:
                es.turns.complete(turn.id, "ok")
    statuses = {chat: es.queue.get(receipt.id).status for chat, receipt in receipts.items()}
    assert statuses == {"poison": "failed", "a": "answered", "b": "answered"}
    assert [chat for chat, (_, _, suspended) in marks(es).items() if suspended] == ["poison"]


def test_a_marker_that_never_cleared_does_not_bypass_the_idle_reset(connect, clock):
    es = connect('session_reset.mode = "idle"')
    first = es.queue.send("slow")
    es.turns.next()
    crash(es)
    es.turns.fail(es.turns.next().id, "no model")
    clock.advance("25h")
    assert es.queue.send("hello?").session_id != first.session_id
    assert marks(es) == {}


def test_bookkeeping_just_before_a_crash_does_not_resume_an_old_session(es, clock):
    exchange(es)
    clock.advance("21d")
    es.sessions.hold(KEY, "indexer")
    es.queue.send("/status")
    exchange(es, chat_id="other")
    clock.advance("30s")
    crash(es)
    assert (list(marks(es)), es.turns.next()) == (["other"], None)


def test_recovery_touches_only_the_work_of_the_node_that_is_gone_and_only_once(es, connect):
    neighbour = connect()
    for connection, chat in ((es, "mine"), (neighbour, "theirs")):
        connection.queue.send("slow", chat_id=chat)
        turn = connection.turns.next()
    crash(es)
    neighbour.recovery.sweep()
    assert marks(es) == {"mine": ("restart_interrupted", 1, False)}
    assert neighbour.turns.complete(turn.id, "ok").status == "completed"
    assert event_types(es, "turn.interrupted") == ["turn.interrupted"]


def test_a_crash_in_the_middle_of_recovery_counts_the_restart_once(es):
    es.queue.send("slow")
    es.turns.next()
    es.wiring.node.release()

    def recover_and_die(tx):
        assert recovery.sweep(tx, es.wiring.presence.probe)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        es.wiring.store.execute(recover_and_die, "test")
    assert marks(es) == {}
    es.recovery.sweep()
    assert marks(es) == {"default": ("restart_interrupted", 1, False)}


def test_stop_gives_up_a_turn_that_waits_to_be_resumed(es):
    receipt = es.queue.send("slow")
    es.turns.next()
    crash(es)
    es.queue.send("/stop")
    assert (es.turns.next(), es.queue.get(receipt.id).status) == (None, "stopped")
