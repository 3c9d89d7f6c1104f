"""Sessions under the real `serve`, and the commands that show them."""

import signal

from tests.support.programs import configure, shell_agent, wait_for
from tests.support.talk import KEY, crash, exchange

API_KEY = "agent:main:api:dm:1"


def test_a_process_that_a_turn_left_running_holds_the_session_until_it_ends(home, serve, connect):
    shell_agent(home, "cat >/dev/null; (until [ -e done ]; do sleep 0.1; done) >/dev/null 2>&1 & echo started")
    configure(home, 'session_reset = {mode = "idle", idle_minutes = 0.005}\nliveness.stamp_seconds = 0.1')
    served, es = serve(), connect(clock=None)
    try:
        first = served.outcome(served.send("start the preview"))
        witness = es.sessions.get_or_create("api", "witness").key
        wait_for(lambda: es.sessions.get(witness).was_auto_reset, "a session used later to expire")
        held = es.sessions.get(API_KEY)
        assert (held.session_id, held.holds) == (first["session_id"], (f"turn {first['turn']}",))
    finally:
        (home / "done").touch()
    wait_for(lambda: es.sessions.get(API_KEY).was_auto_reset, "the session to expire")
    assert first["session_id"] in served.outcome(served.send("again"))["notice"]


def test_a_restart_ends_endless_work_at_the_drain_and_loses_no_waiting_message(home, serve, connect):
    shell_agent(home, "[ -e second ] && exec tail -n 1; touch began; while :; do echo .; sleep 0.1; done")
    configure(home, "recovery.drain_seconds = 1")
    es = connect(clock=None)
    es.jobs.add("loop", schedule="0 0 1 1 *", command="while :; do echo .; sleep 0.1; done")
    served = serve()
    run, first = es.runs.trigger("loop"), served.send("one")
    wait_for(lambda: (home / "began").exists() and es.runs.get(run.id).status == "running", "the work to begin")
    served.process.send_signal(signal.SIGTERM)
    wait_for(lambda: es.recovery.nodes(role="serve")[0].state != "running", "the drain")
    during = es.queue.send("two", chat_id=1)
    assert served.process.wait(60) == 0
    assert (es.runs.get(run.id).status, es.runs.get(run.id).reason) == ("failed", "interrupted")
    assert [(s.resume_reason, s.restart_count, s.waiting) for s in es.recovery.list()] == [("shutdown_timeout", 1, 1)]
    (home / "second").touch()
    served = serve()
    assert [served.outcome({"id": id})["reply"].strip() for id in (first["id"], during.id)] == ["one", "two"]


def test_session_lists_shows_resets_suspends_and_releases(es, cli):
    assert "No sessions yet" in cli("session", "list").stdout
    old = exchange(es, "red \x1b[31m").session_id
    es.sessions.hold(KEY, "preview")
    held_at = es.events.head()
    shown = cli("session", "show", old).stdout
    assert KEY in shown and "preview" in shown and "red \\x1b[31m" in shown
    assert cli.json("session", "release", KEY)["holds"] == []
    new = cli.json("session", "reset", KEY)["session_id"]
    assert f"Suspended {KEY}" in cli("session", "suspend", new).stdout
    (row,) = cli.json("session", "list")
    assert (row["key"], row["session_id"], row["suspended"], row["was_auto_reset"]) == (KEY, new, True, False)
    assert [(r["session_id"], r["reason"]) for r in cli.json("session", "show", KEY)["resets"]] == [(old, "manual")]
    assert cli("session", "list", "--at", held_at).stdout.split()[-1] == "held"
    assert "no session 'nobody'" in cli("session", "reset", "nobody", code=1).stderr


def test_queue_and_recovery_show_the_present_and_the_past(es, cli):
    es.queue.send("slow")
    es.turns.next()
    calm = es.events.head()
    *_, slot, overflow = [es.queue.send(text) for text in ("a", "b", "/queue c")]
    es.queue.send("d", chat_id="other")
    crash(es)
    rows = [(row["session_key"], row["id"], row["text"]) for row in cli.json("queue", KEY)]
    assert rows == [(KEY, slot.id, "b"), (KEY, overflow.id, "c")]
    assert [line.split()[1] for line in cli("queue").stdout.splitlines()] == ["PLACE", "slot", "overflow", "slot"]
    (row,) = cli.json("recovery")
    assert (row["key"], row["resume_pending"], row["restart_count"], row["suspended"]) == (KEY, True, 1, False)
    assert "restart_interrupted" in cli("recovery").stdout
    assert cli.json("queue", "--at", calm) == cli.json("recovery", "--at", calm) == []
