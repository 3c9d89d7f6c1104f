"""Who keeps a claim and who loses it, and whether a dead scheduler shows. The production runtime, in virtual time."""

import asyncio
from datetime import timedelta

import pytest

from hermes_es.adapters import host
from hermes_es.adapters.presence import LocalPresence
from hermes_es.commands import firing, recovery
from hermes_es.domain import slots
from hermes_es.domain.delivery import DeliveryHeld
from hermes_es.domain.errors import StoreError
from hermes_es.domain.node import Node
from hermes_es.domain.notices import DUPLICATE
from projections.outbox import DELIVERIES


def begin(world, script, kind="command", **fields):
    """A job whose first run starts now, on node a."""
    world.start()
    world.es.jobs.add("job", **{"schedule": "in 0s", kind: script, **fields})
    world.advance(0)
    return latest(world)


def latest(world):
    return world.es.runs.list(limit=1)[0]


def outcomes(world):
    return [(run.status, run.reason) for run in reversed(world.es.runs.list())]


def test_six_hours_of_real_work_keep_their_claim(world):
    begin(world, "work 6h; echo done")
    world.advance("5h59m")
    assert latest(world).status == "running"
    assert latest(world).silent_seconds <= 60
    world.advance("1m")
    assert outcomes(world) == [("completed", None)]
    world.check()


def test_a_stuck_owner_is_released_after_two_silent_hours_and_later_slots_run(make_world):
    world = make_world(start="2027-01-04 04:59")
    world.scripts["./report"] = "work 9h"
    world.es.jobs.add("job", schedule="0 5,8 * * *", command="./report")
    world.start("a")
    world.advance_to("2027-01-04 05:01:01")
    world.freeze("a")
    world.scripts["./report"] = "echo done"
    world.start("b")
    world.advance_to("2027-01-04 07:01:00")
    assert latest(world).status == "running"
    world.advance(5)
    assert outcomes(world) == [("unknown", "owner_wedged")]
    assert not world.programs[0].alive
    world.advance_to("2027-01-04 08:00")
    assert outcomes(world) == [("unknown", "owner_wedged"), ("completed", None)]
    world.check()


def test_a_run_with_no_stamp_is_judged_from_its_claim(world):
    begin(world, "hang")
    world.freeze("a")
    world.start("b")
    world.advance("2h")
    assert latest(world).status == "running"
    world.advance(5)
    run = latest(world)
    assert (run.reason, run.progress_at) == ("owner_wedged", None)
    assert run.finished_at - run.claimed_at == timedelta(hours=2, seconds=5)


def test_with_no_timeout_a_live_owner_is_never_reclaimed(make_world):
    world = make_world("liveness.floor_seconds = 60")
    begin(world, "hang", idle_timeout=0)
    world.freeze("a")
    world.start("b")
    world.advance("10m")
    assert latest(world).status == "running"


def test_stamps_that_cannot_get_at_the_store_do_not_lose_the_run(world):
    begin(world, "work 2m")
    world.advance(50)
    world.cut_off(60)
    world.advance(75)
    assert outcomes(world) == [("completed", None)]


@pytest.mark.parametrize("recorded", [False, True])
def test_one_failed_stamp_does_not_overwrite_a_success(world, recorded):
    begin(world, "work 95s; echo done", deliver="telegram:1")
    world.advance(59)
    world.fail_commits(recorded=recorded)
    world.advance(40)
    assert (latest(world).status, latest(world).delivery) == ("completed", "delivered")
    assert not world.nodes["a"].commit_faults


def test_a_slow_agent_that_shows_progress_each_minute_keeps_its_claim(make_world):
    world = make_world("liveness = { inactivity_seconds = 100, floor_seconds = 300 }")
    begin(world, "sleep 1m; echo step; " * 20 + "echo done", kind="prompt")
    world.advance("20m")
    assert outcomes(world) == [("completed", None)]


def test_setting_the_clock_does_not_make_a_live_process_look_like_another(tmp_path, monkeypatch):
    presence = LocalPresence(tmp_path / "nodes")
    process, _ = presence.join("n")
    monkeypatch.setattr("psutil.Process.create_time", lambda self: 1.0)
    assert presence.probe(Node("n", process=process)).owner == "alive"
    monkeypatch.setattr(host, "start_ticks", lambda pid: None)  # as on macOS, where the start is not used at all
    assert presence.probe(Node("n", process=process)).owner == "alive"
    presence.leave("n")


def test_an_owner_that_cannot_be_looked_at_counts_as_alive(world):
    begin(world, "work 1m; echo done")
    world.blindfold("1h")
    world.start("b")
    world.advance("1m")
    assert outcomes(world) == [("completed", None)]


@pytest.mark.parametrize("fault", ["sleep", "forward", "back"])
def test_host_sleep_and_clock_steps_are_not_silence(world, fault):
    begin(world, "sleep 5m; echo done")
    world.advance("1m")
    if fault == "sleep":
        world.sleep("9h")
    else:
        world.set_clock("2027-01-05 12:00" if fault == "forward" else "2026-01-01 00:00")
    world.advance("4m")
    assert outcomes(world) == [("completed", None)]


def test_a_manual_run_belongs_to_the_service_and_outlives_its_caller(world):
    world.start()
    world.es.jobs.add("job", schedule="manual", command="work 10m")
    run = world.es.runs.trigger("job")
    assert (run.status, run.node) == ("claimed", world.es.recovery.services()[0].id)
    world.advance("10m")
    assert world.es.runs.get(run.id).status == "completed"


def test_a_worker_that_ignores_its_timeout_is_not_overlapped_and_its_result_is_late(make_world):
    spans = []

    async def stubborn(request):
        began = world.elapsed
        if not spans:
            with pytest.raises(asyncio.CancelledError):
                await asyncio.sleep(90)
            await asyncio.sleep(25)
        spans.append((began, world.elapsed))
        return "acted"

    world = make_world(agent=stubborn)
    first = begin(world, "go", kind="prompt", idle_timeout=60, retries=1, retry_delay=1)
    world.advance(85)
    assert outcomes(world) == [("failed", "idle_timeout")]
    world.advance(10)
    assert outcomes(world) == [("failed", "idle_timeout"), ("completed", None)]
    assert spans[0][1] <= spans[1][0]
    assert world.es.runs.get(first.id).late_result
    assert world.es.runs.output(first.id).output == "acted"


@pytest.mark.parametrize("crash", [False, True])
def test_no_retry_starts_on_any_node_until_a_timed_out_process_is_really_gone(world, crash):
    begin(world, "trap 1m; hang", idle_timeout=60, retries=1, retry_delay=1)
    world.start("b")
    world.advance(80)
    if crash:
        world.crash("a")
    world.advance(40)
    assert outcomes(world) == [("failed", "idle_timeout")]
    world.advance(15)
    assert [(program.alive, program.alongside) for program in world.programs] == [(False, []), (True, [])]


def test_what_a_stopped_process_goes_on_writing_is_not_left_in_the_spool(world):
    begin(world, "trap 1m; work 20s; echo too late; hang", max_runtime=5)
    world.advance("2m")
    assert outcomes(world) == [("failed", "max_runtime")]
    assert world.es.wiring.spool.runs() == []


def test_no_turn_starts_until_the_timed_out_one_is_really_gone(make_world):
    world = make_world("liveness.inactivity_seconds = 60")
    world.start()
    world.send("trap 1m; hang")
    second = world.send("next")
    world.advance(120)
    assert world.es.queue.get(second.id).status == "waiting"
    world.advance(15)
    assert world.es.queue.get(second.id).status == "answered"
    assert world.es.sessions.get(second.session_key).holds == ()
    world.check()


def test_a_run_that_has_ended_does_not_hold_back_the_next_slot(world):
    world.es.jobs.add("job", schedule="every 1m", command="work 59s")
    world.start()
    world.advance("3m59s")
    assert outcomes(world) == [("completed", None)] * 3
    assert world.es.jobs.skips() == []


def test_orphans_that_a_failed_sweep_left_are_taken_by_the_next(make_world):
    world = make_world("scheduler.max_parallel = 0")
    for number in range(250):
        world.es.jobs.add(f"job{number}", schedule="in 0s", command="hang")
    world.start("a")
    world.start("b")
    world.crash("a")
    world.fail_commits(1, "b")
    world.advance(5)
    assert outcomes(world) == [("running", None)] * 250
    world.advance(5)
    assert outcomes(world) == [("unknown", "owner_dead")] * 250
    assert not any(program.alive for program in world.programs)


def test_a_reused_pid_is_not_signalled(world):
    begin(world, "work 1s")
    world.crash()
    world.advance(2)
    world.reuse_pids()
    world.reuse_pids()
    world.start()
    assert world.programs[0].process.pid in world.programs[0].host.table
    assert outcomes(world) == [("unknown", "owner_dead")]
    world.check()


def test_a_node_whose_lease_lapsed_is_fenced_and_comes_back_as_a_new_one(make_world):
    world = make_world(leases=True)
    run = begin(world, "work 50s; echo done")
    world.start("b")
    world.cut_off("1m", "a")
    world.advance(30)
    assert latest(world).status == "running"
    world.advance(40)
    assert outcomes(world) == [("unknown", "owner_unreachable")]
    assert world.es.runs.output(run.id).output == "done\n"
    assert sorted(node.state for node in world.es.recovery.nodes()) == ["lost", "running", "running"]
    world.check()


def test_a_stray_process_is_left_to_the_service_on_its_own_host(make_world):
    world = make_world(leases=True)
    begin(world, "hang")
    world.start("b")
    world.advance(1)
    world.crash("a")
    world.start("a")
    world.advance(45)
    assert outcomes(world) == [("unknown", "owner_unreachable")]
    assert not world.programs[0].alive


class Unusual(BaseException):
    pass


@pytest.mark.parametrize("error", [Unusual, ZeroDivisionError])
def test_an_exception_in_a_tick_never_leaves_a_dead_scheduler_looking_healthy(world, monkeypatch, error):
    def broken(*arguments):
        raise error

    world.start()
    world.advance(20)
    monkeypatch.setattr(firing, "fire_due", broken)
    world.advance("5m")
    health = world.es.recovery.health()
    assert not health.ok and not health.ticking
    assert world.now - health.last_tick_at >= timedelta(minutes=5)
    assert "its last tick was at 2027-01-04 00:00:" in health.problems[0]


def test_a_slot_that_no_tick_has_reached_shows_as_overdue_and_the_scheduler_as_stalled(world):
    world.es.jobs.add("job", schedule="every 60m", command="true")
    world.start()
    world.freeze()
    world.advance("7h")
    health = world.es.recovery.health()
    assert world.es.jobs.get("job").overdue and health.overdue == ["job"]
    assert "stalled" in health.problems[0] and "OVERDUE by 6h" in health.problems[1]


@pytest.mark.parametrize("error", [ValueError, OverflowError])
def test_one_malformed_job_is_set_aside_and_the_others_run(world, monkeypatch, error):
    def tick(job, *arguments, tick=slots.tick, **options):
        if job.ref == "bad":
            raise error("its time cannot be read")
        return tick(job, *arguments, **options)

    monkeypatch.setattr(slots, "tick", tick)
    for name in ("first", "bad", "last"):
        world.es.jobs.add(name, schedule="every 1m", command="true")
    world.start()
    world.advance("1m")
    assert {job.id: job.last_status for job in world.es.jobs.list()} == {
        "first": "completed",
        "bad": None,
        "last": "completed",
    }
    assert "Job bad has no next time" in world.es.recovery.health().problems[0]


def test_a_chained_name_that_became_ambiguous_does_not_stop_the_scheduler(world):
    for id in ("one", "two"):
        world.es.jobs.add(id, name="source", schedule="manual", command="true")
    assert begin(world, "sum up", kind="prompt", context_from="source").status == "completed"
    assert "2 jobs are named 'source'" in world.programs[0].text


@pytest.mark.parametrize("error", [StoreError, RuntimeError])
def test_a_recovery_that_raises_is_a_loud_failure_and_never_healthy(world, monkeypatch, error):
    def broken(*arguments):
        raise error("recovery is broken")

    monkeypatch.setattr(recovery, "sweep", broken)
    life = world.start()
    assert not life.alive and isinstance(life.error, error) and not life.service.is_ready
    assert not world.es.recovery.health().ok


def test_a_run_that_loses_its_owner_raises_one_alert(world):
    begin(world, "hang", failure_deliver="telegram:ops")
    for _ in range(3):
        world.crash()
        world.start()
        world.advance(10)
    ((target, text, _),) = world.sent
    assert target == "telegram:ops" and "outcome is unknown (owner_dead" in text


def test_the_drain_waits_for_a_reply_that_is_on_its_way(world):
    world.start()
    world.send("hello")
    world.stop(restart=True)
    world.advance("1m")
    assert [sent.text for sent in world.sent] == ["re: hello"]


def test_a_crash_between_send_and_record_repeats_the_text_once_with_its_mark_and_key(world):
    world.start()
    world.send("hello")
    for _ in range(3):
        world.advance(0.3)
        world.crash()
        world.start()
    world.check()
    assert [sent.text for sent in world.sent] == ["re: hello", f"{DUPLICATE}\nre: hello"]
    assert len({sent.key for sent in world.sent}) == 1


def test_a_send_that_was_overtaken_by_a_released_one_is_still_recovered_after_a_crash(world):
    world.start()
    world.fail_sends()
    world.send("held")
    world.advance(1)
    (held,) = world.es.deliveries.list()
    world.es.wiring.store.execute(lambda tx: tx.append(DELIVERIES, held.id, DeliveryHeld()), "restore")
    world.send("later")
    world.crash()
    world.es.deliveries.release(held.id)
    world.start()
    world.advance(5)
    assert [delivery.status for delivery in world.es.deliveries.list()] == ["delivered"] * 2


def test_an_endless_run_holds_a_restart_up_only_for_the_drain(make_world):
    world = make_world("recovery.drain_seconds = 60")
    begin(world, "echo begun; work 99h")
    began = world.now
    world.stop(restart=True)
    assert world.now - began == timedelta(seconds=60)
    assert outcomes(world) == [("failed", "interrupted")]
    assert world.es.runs.output(latest(world).id).output == "begun\n"
    assert [node.state for node in world.es.recovery.nodes()] == ["stopped"]
    assert not world.programs[0].alive


@pytest.mark.parametrize(("restart", "reason"), [(False, "shutdown_timeout"), (True, "restart_timeout")])
def test_a_turn_that_outlasts_each_drain_is_marked_counted_and_suspended_at_the_third(world, restart, reason):
    world.start()
    receipt = world.send("work 99h")
    for count in (1, 2, 3):
        world.start()
        world.stop(restart=restart)
        session = world.es.sessions.get(receipt.session_key)
        assert (session.resume_reason, session.restart_count, session.suspended) == (reason, count, count == 3)
    world.check()
    assert len(world.programs) == 3
    assert "suspended" in world.sent[0].text


def test_work_that_ends_within_the_drain_is_not_marked_and_a_message_sent_meanwhile_waits(world):
    world.start()
    first = world.send("work 10s")
    world.stop(wait=False)
    second = world.send("later")
    world.advance("1m")
    assert [world.es.queue.get(sent.id).status for sent in (first, second)] == ["answered", "waiting"]
    world.start()
    assert world.es.queue.get(second.id).status == "answered"
    assert world.es.recovery.list() == []


def test_a_turn_that_restarts_the_service_is_told_so_and_does_not_take_its_neighbour_with_it(world):
    world.start()
    poisoned = world.send("work 2s; crash", chat_id="poisoned")
    innocent = world.send("work 5s", chat_id="innocent")
    world.check()
    assert world.es.sessions.get(poisoned.session_key).suspended
    assert world.es.queue.get(innocent.id).status == "answered"
    tries = [program.text for program in world.programs if "crash" in program.text]
    assert ["may or may not have happened" in prompt for prompt in tries] == [False, True, True]
