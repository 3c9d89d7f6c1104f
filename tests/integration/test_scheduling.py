"""Every slot ends as one run or in one skip, whatever the clock, the operator and other processes do."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier, Event

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_es.api import Connection
from hermes_es.api.wiring import open_home
from hermes_es.domain.errors import Invalid, NotFound, Refused, StoreError
from hermes_es.domain.schedule import Schedule
from hermes_es.domain.times import DAY, MINUTE, SECOND, instant, utc
from hermes_es.store.transaction import Transaction
from tests.support.clock import ManualClock, at

both = pytest.mark.both_databases


def add(es, schedule, id="job", **fields):
    return es.jobs.add(id, schedule=schedule, command="true", **fields)


def finish(es, run, error=None):
    es.runs.start(run.id)
    return es.runs.fail(run.id, error) if error else es.runs.complete(run.id)


def tick(es, error=None):
    """Run what is due to its end, one after another, and return the slots."""
    ran = []
    while claimed := es.runs.claim_due():
        ran.append(short(finish(es, claimed[0], error).scheduled_for))
    return ran


def short(time):
    return f"{time:%m-%d %H:%M}"


def skips(es, job=None):
    return [(skip.reason, short(skip.first), skip.count) for skip in reversed(es.jobs.skips(job))]


def events(es, type):
    return [event for event in es.events.list() if event.type == type]


@both
def test_a_new_slot_gets_a_new_run_and_the_old_record_stays(es, clock):
    add(es, "0 9 * * 2", tz="Asia/Shanghai")
    clock.run_until("2027-01-05 09:00+08:00")
    tick(es)
    (before,) = es.runs.list()
    clock.run_until("2027-01-12 09:00:20+08:00")
    assert tick(es) == ["01-12 01:00"]
    assert es.runs.list()[1:] == [before]


@both
def test_a_slot_that_passes_during_a_pause_is_recorded_as_skipped(es, clock):
    clock.run_until("2027-01-05 20:00")
    add(es, "30 1 * * *")
    es.jobs.pause("job")
    clock.run_until("2027-01-06 08:00")
    assert tick(es) == []
    assert short(es.jobs.resume("job").next_run_at) == "01-07 01:30"
    assert skips(es) == [("paused", "01-06 01:30", 1)]


@pytest.mark.parametrize("workers", [1, 2])
def test_behind_a_slow_job_another_runs_or_has_each_slot_recorded(es, clock, workers):
    clock.run_until("2027-01-04 07:30")
    add(es, "0 8 * * *", "slow", idle_timeout=0)
    add(es, "15 * * * *", "hourly")
    clock.run_until("2027-01-04 08:00")
    (slow,) = es.runs.claim_due()
    for hour in (8, 9, 10):
        clock.run_until(f"2027-01-04 {hour:02}:15")
        for run in es.runs.claim_due(limit=workers - 1):
            finish(es, run)
    clock.run_until("2027-01-04 11:00")
    finish(es, slow)
    tick(es)
    expected = (1, [("missed", "01-04 08:15", 2)]) if workers == 1 else (3, [])
    assert (len(es.runs.list("hourly")), skips(es)) == expected


def test_reloading_just_after_a_slot_does_not_step_over_it(es, clock, tmp_path):
    (path := tmp_path / "jobs.json").write_text('[{"id": "job", "schedule": "0 11 * * *", "description": "old"}]')
    es.jobs.load(path)
    clock.run_until("2027-01-04 11:00:00.014")
    es.jobs.load(path)
    path.write_text(path.read_text().replace("old", "new"))
    es.jobs.load(path)
    assert tick(es) == ["01-04 11:00"]


def test_a_run_whose_owner_is_killed_is_closed_as_unknown_and_not_run_again(connect, clock):
    first, second = connect(), connect()
    add(first, "15 19 * * 0", retries=3)
    clock.run_until("2027-01-10 19:15")
    first.runs.start(first.runs.claim_due()[0].id)
    first.wiring.node.release()
    clock.run_until("2027-01-10 20:16")
    assert tick(second) == []
    assert [(run.status, run.reason) for run in second.runs.list()] == [("unknown", "owner_dead")]
    assert second.jobs.get("job").last_status == "unknown"


@pytest.mark.parametrize("policy", ["once", "skip", "all"])
def test_a_slot_that_is_a_little_late_runs_under_every_policy(es, clock, policy):
    add(es, "35 11 * * *", catch_up=policy)
    clock.run_until("2027-01-04 11:35:01.3")
    assert (tick(es), skips(es)) == (["01-04 11:35"], [])


@pytest.mark.parametrize(
    ("policy", "ran", "skipped"), [("once", ["01-04 09:00"], []), ("skip", [], [("missed", "01-04 09:00", 1)])]
)
def test_a_missed_daily_slot_runs_late_or_is_recorded(es, clock, policy, ran, skipped):
    add(es, "0 9 * * *", catch_up=policy)
    clock.run_until("2027-01-04 11:30")
    assert (tick(es), skips(es)) == (ran, skipped)


def test_a_skip_for_lateness_records_the_lateness_and_the_rule(es, clock):
    add(es, "0 16 * * 5", catch_up="skip")
    clock.set("2027-01-10 10:00")
    assert tick(es) == []
    (data,) = (event.data for event in events(es, "job.skipped"))
    assert (data["rule"], data["lateness"], data["grace"]) == ("skip", 42 * 60 * MINUTE, 120 * MINUTE)


@pytest.mark.parametrize(("every", "late", "runs"), [("1h", "30m", 1), ("1h", "30m1s", 0), ("3m", "2m", 1)])
def test_the_grace_is_half_the_period_and_at_least_two_minutes(es, clock, every, late, runs):
    add(es, f"every {every}", catch_up="skip")
    clock.advance(every + late)
    assert len(tick(es)) == runs


def test_after_an_outage_jobs_start_only_as_there_is_room_and_once_each(es, clock):
    for number in range(30):
        add(es, f"{number} 6 * * *", f"job{number}")
    clock.advance("2d12h")
    while claimed := es.runs.claim_due(limit=2):
        assert len(es.runs.list(status="claimed")) == 2
        for run in claimed:
            finish(es, run)
    assert sorted(run.job_id for run in es.runs.list()) == sorted(f"job{number}" for number in range(30))


@pytest.mark.parametrize("restarted", [False, True])
def test_a_suspend_or_a_restart_gives_one_run_and_one_skip(connect, clock, restarted):
    es = connect()
    add(es, "every 10s")
    clock.set("2027-01-04 01:18")
    es = connect() if restarted else es
    assert (tick(es), skips(es)) == (["01-04 01:18"], [("missed", "01-04 00:00", 467)])


@pytest.mark.parametrize(("schedule", "a_day"), [("every 1s", 86400), ("* * * * *", 1440)])
@pytest.mark.parametrize(("policy", "runs"), [("once", 1), ("all", 100)])
def test_a_jump_of_centuries_takes_a_few_events(es, clock, schedule, a_day, policy, runs):
    add(es, schedule, catch_up=policy)
    days = (at("2200-01-01") - clock.at) // DAY
    clock.set("2200-01-01")
    assert len(tick(es)) == runs
    assert [skip.count for skip in es.jobs.skips()] == [days * a_day - runs]


@both
def test_after_the_clock_is_set_back_status_says_so_and_resume_repeats_no_slot(es, clock):
    add(es, "every 60s")
    clock.advance("1m")
    tick(es)
    clock.set("2026-01-04 00:01")
    assert es.jobs.get("job").ahead and "wrong clock" in es.recovery.health().problems[-1]
    assert es.jobs.resume("job").next_run_at == utc(at("2026-01-04 00:02"))
    assert not es.jobs.get("job").ahead
    clock.set("2027-01-04 00:01")
    assert tick(es) == []
    assert skips(es)[-1] == ("already_run", "01-04 00:01", 1)


@both
def test_a_one_shot_that_is_still_running_is_not_claimed_by_a_second_process(connect, clock):
    first, second = connect(), connect()
    add(first, "2027-01-04T21:00+10:00", overlap="allow")
    clock.run_until("2027-01-04 11:00:31")
    assert len(first.runs.claim_due()) == 1
    clock.advance("28s")
    assert second.runs.claim_due() == []


@both
def test_ticks_at_the_same_instant_claim_a_slot_once(connect, clock):
    connections, gate = [connect() for _ in range(4)], Barrier(4)
    add(connections[0], "0 12 * * *", overlap="allow")
    clock.run_until("2027-01-04 12:00:56")
    with ThreadPoolExecutor(4) as pool:
        claimed = list(pool.map(lambda es: (gate.wait(), es.runs.claim_due())[1], connections))
    assert sum(map(len, claimed)) == len(connections[0].runs.list()) == 1


def test_a_result_that_cannot_be_recorded_does_not_make_the_job_due_again(es, clock, monkeypatch):
    add(es, "2027-01-04 10:00", overlap="allow")
    clock.run_until("2027-01-04 10:00")
    run = es.runs.start(es.runs.claim_due()[0].id)

    def full_disk(tx):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(Transaction, "write", full_disk)
        es.runs.complete(run.id)
    clock.advance("1h")
    assert tick(es) == []
    assert [run.status for run in es.runs.list()] == ["running"]


def test_a_job_with_no_next_time_stops_in_a_visible_error_state(es, clock, monkeypatch):
    add(es, "@hourly")
    clock.advance("1h")
    with monkeypatch.context() as patch:
        patch.setattr(Schedule, "after", lambda *_: None)
        assert len(tick(es)) == 1
    clock.advance("1d")
    assert (tick(es), es.jobs.get("job").state) == ([], "error")
    assert "no next time" in es.recovery.health().problems[-1]
    assert es.jobs.resume("job").state == "scheduled"


@both
def test_of_two_recoverers_one_closes_the_orphan_and_neither_runs_it(connect, clock):
    owner, *recoverers = connect(), connect(), connect()
    add(owner, "in 1m")
    clock.advance("1m")
    owner.runs.claim_due()
    owner.wiring.node.release()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda es: es.runs.claim_due(), recoverers)) == [[], []]
    assert len(events(owner, "run.unknown")) == len(owner.runs.list()) == 1


@both
def test_a_global_pause_stops_slots_retries_and_backfill_alike(es, clock):
    add(es, "@hourly", retries=1, catch_up="all")
    add(es, "@hourly", "by itself")
    es.jobs.pause("by itself")
    clock.advance("1h")
    tick(es, "boom")
    es.jobs.pause_all()
    es.jobs.backfill("job", "2027-01-03 23:00", "2027-01-03 23:00")
    clock.advance("2h")
    assert es.runs.claim_due() == es.runs.claim_due("job") == []
    assert not es.jobs.get("job").overdue
    es.jobs.resume_all()
    assert (tick(es), skips(es)) == (["01-04 01:00", "01-03 23:00"], [("paused", "01-04 02:00", 2)])
    assert es.jobs.get("by itself").state == "paused"


@both
def test_edits_made_during_a_run_all_survive_its_end(connect, clock):
    ticker, user = connect(), connect()
    add(ticker, "@hourly", "a")
    clock.advance("1h")
    (run,) = ticker.runs.claim_due()
    user.jobs.pause("a")
    add(user, "@hourly", "b")
    finish(ticker, run)
    found = [(job.id, job.state, job.last_status) for job in ticker.jobs.list()]
    assert found == [("a", "paused", "completed"), ("b", "scheduled", None)]


def test_a_write_that_cannot_get_the_lock_fails_and_writes_nothing(connect):
    holder, other, held, done = connect("limits.lock_seconds = 0.2"), connect(), Event(), Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(holder.wiring.store.execute, lambda tx: (held.set(), done.wait(60)), "test")
        held.wait(60)
        with pytest.raises(StoreError, match="lock"):
            add(other, "@daily")
        done.set()
    assert holder.jobs.list() == []


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_store_that_has_gone_is_not_read_as_no_jobs(home, damage):
    with Connection(open_home(home), "test") as es:
        add(es, "@daily")
    damage(home / "events.db")
    with pytest.raises(StoreError, match=r"missing or empty.*restore"):
        open_home(home)


def test_history_shows_who_changed_a_prompt_and_what_it_was(es, clock):
    before = es.jobs.add("job", schedule="@daily", prompt="old").position
    clock.advance("1h")
    es.jobs.edit("job", prompt="new")
    (edit,) = events(es, "job.edited")
    assert (edit.actor, short(edit.at), list(edit.data["edits"]["prompt"])) == ("test", "01-04 01:00", ["old", "new"])
    assert es.jobs.get("job", at=before).prompt == "old"


@pytest.mark.parametrize("policy", ["once", "skip", "all"])
def test_an_overdue_one_shot_runs_late_and_once(es, clock, policy):
    add(es, "2027-01-04 09:00", catch_up=policy)
    clock.run_until("2027-02-04 09:05")
    assert (tick(es), es.jobs.get("job").state) == (["01-04 09:00"], "completed")


def test_a_paused_one_shot_runs_when_resumed(es, clock):
    add(es, "in 1h")
    es.jobs.pause("job")
    clock.advance("2h")
    es.jobs.resume("job")
    assert tick(es) == ["01-04 01:00"]


def test_lateness_does_not_build_up_in_an_interval(es, clock):
    start = clock.at
    add(es, "every 60s")
    for _ in range(100):
        clock.run_until(instant(es.jobs.get("job").next_run_at) + SECOND)
        (run,) = es.runs.claim_due()
        clock.advance("2s")
        finish(es, run)
    assert instant(run.scheduled_for) == start + 100 * MINUTE


@pytest.mark.parametrize(("day", "slot"), [("2027-03-28", "03-28 01:00"), ("2027-10-31", "10-31 00:30")])
def test_a_daily_job_runs_once_on_a_day_when_the_clocks_change(es, clock, day, slot):
    clock.run_until(at(day) - 120 * MINUTE)
    add(es, "30 2 * * *", tz="Europe/Berlin")
    ran = []
    for _ in range(48):
        clock.advance("15m")
        ran += tick(es)
    assert (ran, skips(es)) == ([slot], [])


@both
@pytest.mark.parametrize(
    ("policy", "at_once", "afterwards", "skipped"), [("skip", 0, 0, 2), ("queue", 0, 2, 0), ("allow", 2, 0, 0)]
)
def test_overlap_follows_the_jobs_policy(es, clock, policy, at_once, afterwards, skipped):
    add(es, "every 1m", overlap=policy)
    claimed = []
    for _ in range(3):
        clock.advance("1m")
        claimed += es.runs.claim_due()
    for run in claimed:
        finish(es, run)
    assert (len(claimed) - 1, len(tick(es))) == (at_once, afterwards)
    assert [reason for reason, *_ in skips(es)] == ["overlap"] * skipped


def test_catch_up_all_runs_the_missed_slots_oldest_first(es, clock):
    add(es, "@hourly", catch_up="all")
    clock.advance("3h")
    assert tick(es) == ["01-04 01:00", "01-04 02:00", "01-04 03:00"]


def test_only_slots_that_run_use_up_the_repeat_count(es, clock):
    add(es, "@hourly", repeat=2)
    finish(es, es.runs.claim("job"))
    for _ in range(3):
        clock.advance("2h")
        tick(es)
    assert (len(es.runs.list()), es.jobs.get("job").state) == (3, "completed")
    for refused in (es.jobs.pause, es.jobs.resume):
        with pytest.raises(Refused, match="job job "):
            refused("job")
    assert short(es.jobs.edit("job", repeat=3).next_run_at) == "01-04 07:00"


@both
def test_a_failed_slot_is_retried_after_a_delay_that_doubles(es, clock):
    add(es, "in 1m", retries=2, retry_delay=60)
    for _ in range(10):
        clock.advance("1m")
        tick(es, "boom")
    found = [(run.attempt, short(run.claimed_at)) for run in reversed(es.runs.list())]
    assert found == [(1, "01-04 00:01"), (2, "01-04 00:02"), (3, "01-04 00:04")]
    assert es.jobs.get("job").state == "completed"


def test_cancelled_and_manual_runs_are_not_retried(es, clock):
    add(es, "@daily", retries=2, retry_delay=0)
    finish(es, es.runs.claim("job"), "boom")
    clock.advance("1d")
    es.runs.cancel(es.runs.claim_due()[0].id)
    assert tick(es) == []


@both
def test_backfill_runs_only_the_past_slots_that_have_no_run(es, clock):
    add(es, "@hourly")
    clock.advance("3h")
    tick(es)
    for _ in range(2):
        es.jobs.backfill("job", "2027-01-04 01:00", "2027-01-05")
    assert tick(es) == ["01-04 01:00", "01-04 02:00"]
    assert es.jobs.backfill("job", "2027-01-04 01:00", "2027-01-05") == []
    with pytest.raises(Invalid, match="in parts"):
        es.jobs.backfill("job", "1970-01-01", "now")


def test_editing_a_schedule_makes_no_past_time_due_and_records_what_was(es, clock):
    add(es, "0 9 * * *")
    clock.run_until("2027-01-04 10:00")
    assert short(es.jobs.edit("job", schedule="30 9 * * *").next_run_at) == "01-05 09:30"
    assert (tick(es), skips(es)) == ([], [("edited", "01-04 09:00", 1)])
    with pytest.raises(Invalid, match="never makes a past time due"):
        es.jobs.edit("job", schedule="2027-01-04 09:59")


def test_an_edit_that_only_rewords_a_schedule_keeps_its_due_slot(es, clock):
    add(es, "every 60m")
    clock.advance("61m")
    assert es.jobs.edit("job", schedule="every 1h").schedule == "every 1h"
    assert tick(es) == ["01-04 01:00"]


def test_a_finished_one_shot_can_be_given_a_new_life(es, clock):
    add(es, "in 1m")
    clock.advance("1m")
    tick(es)
    assert es.jobs.edit("job", name="renamed").state == "completed"
    es.jobs.edit("job", schedule="in 1m")
    clock.advance("1m")
    assert tick(es) == ["01-04 00:02"]
    assert es.jobs.edit("job", schedule="@daily", repeat=1).state == "scheduled"


def test_changing_the_zone_moves_a_fixed_hour(es):
    add(es, "0 9 * * *")
    assert short(es.jobs.edit("job", tz="Asia/Kolkata").next_run_at) == "01-04 03:30"
    with pytest.raises(Invalid, match="unknown time zone"):
        es.jobs.edit("job", tz="Mars/Olympus")


@both
def test_a_removed_job_keeps_its_history_and_its_id_can_come_back(es, clock):
    add(es, "@hourly")
    clock.advance("1h")
    tick(es)
    clock.advance("1h")
    es.jobs.remove("job")
    assert (tick(es), skips(es, "job"), es.jobs.list()) == ([], [("removed", "01-04 02:00", 1)], [])
    with pytest.raises(NotFound, match="was removed"):
        es.jobs.pause("job")
    assert add(es, "@daily").last_status == "completed"


def test_a_job_is_found_by_id_before_name_and_an_ambiguous_name_is_refused(es):
    add(es, "@daily", "a", name="Twin")
    assert es.jobs.get("twin").id == "a"
    add(es, "@daily", "b", name="twin")
    with pytest.raises(Invalid, match="use an id: a, b"):
        es.jobs.get("twin")
    assert add(es, "@daily", "twin").id == es.jobs.get("twin").id


STEPS = st.sampled_from(["1m", "1m", "7m", "3h", "claim", "claim", "no room", "end", "fail", "pause", "resume", "all"])


@settings(max_examples=60)
@given(
    st.sampled_from(["once", "skip", "all"]), st.sampled_from(["skip", "queue", "allow"]), st.lists(STEPS, min_size=15)
)
def test_every_slot_is_accounted_for_exactly_once(tmp_path_factory, catch_up, overlap, steps):
    clock, going = ManualClock(), []
    start = clock.at
    with Connection(open_home(tmp_path_factory.mktemp("home"), clock=clock), "test") as es:
        add(es, "* * * * *", tz="UTC", catch_up=catch_up, overlap=overlap, idle_timeout=0)
        for step in steps:
            if step[0].isdigit():
                clock.advance(step)
            elif step in ("claim", "no room"):
                going += es.runs.claim_due(limit=int(step == "claim"))
                assert overlap == "allow" or len(going) <= 1
            elif step in ("end", "fail"):
                with suppress(IndexError):
                    finish(es, going.pop(), "boom" if step == "fail" else None)
            elif step == "all":
                (es.jobs.resume_all if es.recovery.health().paused else es.jobs.pause_all)()
            else:
                getattr(es.jobs, step)("job")
        es.jobs.remove("job")
        slots = [instant(run.scheduled_for) for run in es.runs.list()]
        for skip in es.jobs.skips():
            slots += (covered := range(instant(skip.first), instant(skip.last) + 1, MINUTE))
            assert skip.count == len(covered)
    assert sorted(slots) == list(range(start + MINUTE, clock.at + 1, MINUTE))
