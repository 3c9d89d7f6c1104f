import pytest

from hermes_es import Invalid
from hermes_es.commands import runs
from hermes_es.domain.run import Outcome
from projections.schedule import find
from tests.support.past import busy_day, crash, exchange


def verdicts(es, settings=None, **options):
    return [(d.recorded, d.would_be) for d in es.history.whatif(settings, **options).divergences]


def watched_run(es, job):
    """As the scheduler claims one."""
    id = es.wiring.store.execute(lambda tx: runs.claim(tx, find(tx, job), es.wiring.node.ensure(tx), "manual").id, "t")
    return es.runs.start(id).id


@pytest.mark.both_databases
def test_the_age_rule_kills_the_digest_after_two_hours_and_the_silence_rule_does_not(es, clock):
    es.jobs.add("weekly-digest", schedule="0 3 * * 1", prompt="Write the digest")
    clock.advance("3h")
    run = es.runs.start(es.runs.claim_due()[0].id)
    for _ in range(150):
        clock.advance("1m")
        es.runs.progress(run.id)
    es.runs.complete(run.id, "sent")
    head = es.events.head()
    (found,) = es.history.whatif(rule="age").divergences
    assert (found.recorded, found.would_be) == ("completed after 2h30m", "unknown (owner_wedged)")
    assert (f"{found.at:%H:%M}", f"{es.events.list(after=found.position - 1)[0].at:%H:%M}") == ("05:00", "05:01")
    assert verdicts(es, rule="silence") == verdicts(es, {"liveness.floor_seconds": 60}) == []
    assert verdicts(es, {"liveness.floor_seconds": 10800}, rule="age") == []
    assert verdicts(es, {"liveness.inactivity_seconds": 0}, rule="age") == []
    assert verdicts(es, rule="age", at="04:30") == []
    assert es.events.head() == head


def test_the_settings_that_were_in_force_change_no_verdict(connect, clock):
    es = connect('session_reset = {mode = "idle", idle_minutes = 15}')
    busy_day(es, clock)
    assert es.events.list(type="session.reset")
    same = {"liveness.floor_seconds": 7200, "session_reset.idle_minutes": 15, "recovery.max_restarts": 3}
    assert verdicts(es, same) == []


def test_a_higher_floor_saves_a_wedged_run_and_a_lower_one_ends_an_open_one(es, clock):
    es.jobs.add("slow", schedule="manual", prompt="think")
    es.runs.claim("slow", remote=True)
    clock.advance("2h5m")
    es.recovery.sweep()
    es.runs.claim("slow", remote=True)
    clock.advance("1h")
    saved = ("unknown (owner_wedged) after 2h05m", "still running")
    assert verdicts(es, {"liveness.floor_seconds": "9000"}) == [saved]
    assert verdicts(es, {"liveness.floor_seconds": 0}) == [("claimed after 1h", "unknown (owner_wedged)")]


def test_another_timeout_moves_the_watchdog_but_not_for_a_job_with_its_own(es, clock):
    es.jobs.add("plain", schedule="manual", command="true")
    es.jobs.add("own", schedule="manual", command="true", idle_timeout=3600)
    ids = [watched_run(es, job) for job in ("plain", "own", "plain")]
    clock.advance("20m")
    for id in ids[:2]:
        es.runs.complete(id)
    clock.advance("41m")
    es.wiring.store.execute(lambda tx: runs.finish(tx, ids[2], Outcome(reason="idle_timeout")), "test")
    assert verdicts(es, {"liveness.script_seconds": 600}) == [("completed after 20m", "failed (idle_timeout)")]
    assert verdicts(es, {"liveness.script_seconds": 0}) == [("failed (idle_timeout) after 1h01m", "still running")]
    assert verdicts(es, {"liveness.inactivity_seconds": 1}) == []


def test_a_turn_is_judged_by_the_other_timeout(es, clock):
    es.queue.send("think hard")
    turn = es.turns.next()
    clock.advance("5m")
    es.turns.complete(turn.id, "done")
    assert verdicts(es, {"liveness.inactivity_seconds": 400}) == []
    assert verdicts(es, {"liveness.inactivity_seconds": 120}) == [
        (f"turn {turn.id[:8]} completed", "failed (idle_timeout)")
    ]


def test_a_reset_policy_is_judged_at_each_message_up_to_the_first_difference(connect, clock):
    es = connect('session_reset = {mode = "idle", idle_minutes = 120}')
    for pause in ("1m", "90m", "90m", "3h"):
        clock.advance(pause)
        exchange(es, "hello")
    assert verdicts(es, {"session_reset.idle_minutes": 60}) == [("kept", "reset (idle)")]
    assert verdicts(es, {"session_reset.idle_minutes": 150}) == []
    assert verdicts(es, {"session_reset.mode": "none"}) == [("reset (idle)", "kept")]
    assert verdicts(es, {"session_reset.by_platform.telegram.mode": "none"}) == []
    (later,) = es.history.whatif({"session_reset.idle_minutes": 60}, since="02:00").divergences
    assert f"{later.at:%H:%M}" == "03:01"


def test_another_restart_limit_suspends_sooner_or_not_at_all(es):
    es.queue.send("poison")
    for _ in range(3):
        es.turns.next()
        crash(es)
    assert verdicts(es, {"recovery.max_restarts": 2}) == [("resumed", "suspended")]
    assert verdicts(es, {"recovery.max_restarts": 5}) == [("suspended", "resumed")]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"http.port": 1}, "not a setting that whatif can change"),
        ({"recovery.max_restarts": "many"}, "recovery.max_restarts"),
        ({"session_reset.colour": "red"}, "unknown key"),
        ({"session_reset.mode.deep": "x"}, "mode is not a table"),
    ],
)
def test_a_wrong_setting_is_named(es, settings, complaint):
    with pytest.raises(Invalid, match=complaint):
        es.history.whatif(settings)


def test_asked_nothing_else_it_tries_the_present_settings(connect, clock):
    es = connect()
    es.queue.send("hello")
    es.turns.next()
    crash(es)
    assert verdicts(es) == []
    assert len(verdicts(connect("recovery.max_restarts = 1"))) == 1
