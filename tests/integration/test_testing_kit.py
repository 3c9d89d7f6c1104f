"""`hermes_es.testing` as its users meet it: the world, crash points and repro."""

import asyncio
import gc
from contextlib import suppress

import pytest

import hermes_es
from hermes_es.commands import recovery
from hermes_es.domain import turns
from hermes_es.testing import Scenario, Violation, World, every_crash_point
from hermes_es.testing.player import Player
from hermes_es.testing.repro import find_incident
from projections import ledger
from projections.recovery import NODES
from projections.sessions import SESSIONS


def a_busy_minute(world):
    world.es.jobs.add("digest", schedule="in 2s", command="echo begun; work 3s; echo done", deliver="telegram:9")
    world.es.jobs.add("flaky", schedule="in 1s", command="exit 1", retries=1, retry_delay=2)
    world.start()
    world.send("work 4s; echo first")
    world.send("/queue second")
    world.advance(10)
    world.send("work 40s; echo third")
    world.stop(restart=True)
    world.advance(2)


@pytest.mark.parametrize("leases", [False, True])
def test_no_crash_point_loses_a_message_or_repeats_a_run(leases):
    def all_is_answered(world):
        assert [world.es.queue.get(receipt.id).status for receipt, _ in world.acknowledged] == ["answered"] * 3
        assert len(world.es.runs.list("digest")) == 1

    points = every_crash_point(a_busy_minute, all_is_answered, "cluster.lease_seconds = 5", leases=leases)
    for effect in ("a process is spawned", "a process is released", "a process is signalled", "a text is sent"):
        assert points.count(f"before {effect}") == points.count(f"after {effect}") > 0
    for topic in ("message.accepted", "run.claimed", "turn.completed", "delivery.sent", "node.stopped"):
        assert {point.split()[0] for point in points if topic in point} == {"before", "after"}


def test_crash_points_find_an_agent_whose_effect_is_not_safe_to_repeat():
    payments = []

    def agent(request):
        payments.append(request.message)
        return "paid"

    def pay(world):
        payments.clear()
        world.start()
        world.send("pay the invoice")

    def paid_once(world):
        assert payments == ["pay the invoice"]

    with pytest.raises(AssertionError) as failure:
        every_crash_point(pay, paid_once, agent=agent)
    assert "with a crash after the agent is called" in failure.value.__notes__[0]


def test_a_crashed_node_commits_and_signals_nothing_more(world):
    world.es.jobs.add("job", schedule="in 0s", command="hang")
    world.start()
    world.send("hang")
    position = world.position
    world.crash()
    gc.collect()
    world.advance("1m")
    assert world.es.events.head() == position
    assert [program.alive for program in world.programs] == [True, True]
    assert [node.state for node in world.es.recovery.nodes()] == ["running"]


def test_an_async_agent_waits_in_virtual_time_and_sees_its_history(make_world):
    async def agent(request, activity):
        for _ in range(12):
            await asyncio.sleep(300)
            activity.touch()
        return f"{len(await asyncio.to_thread(request.history))} before {request.message}"

    world = make_world(agent=agent)
    world.start()
    world.send("one")
    world.send("two")
    world.advance("2h1s")
    assert [sent.text for sent in world.sent] == ["0 before one", "1 before two"]


def test_a_week_in_a_given_home_is_a_real_history_and_idle_time_costs_little(tmp_path, monkeypatch):
    sweeps = []
    monkeypatch.setattr(recovery, "sweep", lambda *given, sweep=recovery.sweep: sweeps.append(1) or sweep(*given))
    with World(home=tmp_path / "demo", start="2026-06-01 00:00") as world:
        world.scripts["./backup.sh"] = "work 1m; echo saved"
        world.es.jobs.add("backup", schedule="0 3 * * *", command="./backup.sh")
        world.start()
        world.advance("7d")
        assert world.es.recovery.health().ok
        world.stop()
    assert len(sweeps) < 7 * 86400 / 5 / 50
    with hermes_es.connect(tmp_path / "demo") as es:
        runs = es.runs.list()
        assert [(run.status, f"{run.started_at:%d %T}") for run in reversed(runs)] == [
            ("completed", f"0{day} 03:00:00") for day in range(1, 8)
        ]
        assert es.events.verify().ok


def test_a_world_refuses_a_home_in_which_a_node_may_be_working(es, home):
    es.jobs.add("job", schedule="manual", command="true")
    es.runs.claim("job")
    with pytest.raises(hermes_es.Refused, match="has not stopped"):
        World(home=home)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda world: world.advance("soon"), "not a length of time"),
        (lambda world: world.advance_to("2020-01-01 00:00"), "set_clock"),
        (lambda world: world.crash("b"), "never started"),
        (lambda world: World("queue.mood = 1"), "queue.mood: unknown key"),
        (lambda world: world.start() and world.send(" "), "empty"),
    ],
)
def test_a_mistake_in_a_test_is_named(world, mistake, message):
    with pytest.raises(hermes_es.Invalid, match=message):
        mistake(world)


def test_work_that_never_ends_is_a_violation(world):
    world.es.jobs.add("job", schedule="in 0s", command="hang", idle_timeout=0)
    world.start()
    with pytest.raises(Violation, match=r"everything settles once faults stop: run \w+ is running"):
        world.check(within="1m")


def incident(world, id, **options):
    with world.es.wiring.store.read() as db:
        return find_incident(db, id, **options)


def run_file(source):
    namespace = {}
    exec(source, namespace)
    namespace["test_recovery_gives_the_recorded_verdicts"]()


def test_a_repro_of_a_restart_loop_passes_and_fails_once_recovery_changes(make_world, monkeypatch):
    world = make_world("recovery.max_restarts = 2")
    world.start()
    for number in range(200):
        world.send(f"small talk {number}")
    world.scripts["my secret plan"] = "crash"
    receipt = world.send("my secret plan", chat_id="1", user_id="alice")
    world.advance(10)
    found = incident(world, receipt.session_key)
    assert [topic for _, topic, _ in found.verdicts][-2:] == ["turn.failed", "session.suspended"]
    assert len(found.history) < 20
    assert not any(text in found.source() for text in ("secret plan", "alice", receipt.session_key))
    assert "my secret plan" in incident(world, receipt.session_id, keep_text=True).source()
    run_file(found.source())
    monkeypatch.setattr(turns, "interrupt", lambda state, reason, limit, rule=turns.interrupt: rule(state, reason, 9))
    with pytest.raises(AssertionError):
        run_file(found.source())


def test_kept_text_stays_text_in_the_file(world):
    text = '"""\n\\ {x} \'); raise SystemExit #\u2028\n\nhang'
    world.start()
    receipt = world.send(text)
    world.crash()
    world.start()
    source = incident(world, receipt.session_key, keep_text=True).source()
    assert repr(text) in source
    run_file(source)


def test_every_verdict_in_simulated_histories_replays():
    reasons = set()
    for scenario in map(Scenario.of_seed, range(40)):
        with World(scenario.config, leases=scenario.leases, seed=scenario.seed) as world:
            for name, *arguments in scenario.steps:
                with suppress(hermes_es.Refused):
                    getattr(Player(world), name)(*arguments)
            with world.es.wiring.store.read() as db:
                judged = [run.id for run in ledger.runs(db, status="unknown")]
                judged += db.column(SESSIONS, "id", "resume_pending") + db.column(NODES, "id", "status = 'lost'")
                for found in (find_incident(db, id) for id in judged):
                    assert found.holds(), found.source()
                    reasons |= {data.get("reason") for _, _, data in found.verdicts}
    assert reasons >= {"owner_dead", "owner_unreachable", "restart_interrupted"}


@pytest.mark.parametrize("work", ["run", "turn"])
def test_a_repro_of_a_wedged_owner_feeds_in_the_recorded_clock(make_world, work):
    world = make_world("liveness = { inactivity_seconds = 10, floor_seconds = 60, stamp_seconds = 5 }")
    world.start("a")
    id = world.send("work 9h").session_key if work == "turn" else world.es.jobs.add(schedule="0s", prompt="work 9h").id
    world.advance(20)
    world.freeze("a")
    world.start("b")
    world.set_clock("2026-01-01 00:00")
    world.advance(70)
    found = incident(world, id)
    assert [data["reason"] for _, _, data in found.verdicts] == ["owner_wedged"]
    run_file(found.source())


def test_a_repro_of_a_drain_that_ran_out_replays_the_stop(world):
    world.start()
    receipt = world.send("work 9h")
    world.stop(restart=True)
    found = incident(world, receipt.session_key)
    assert found.verdicts[-1][2]["reason"] == "restart_timeout"
    run_file(found.source())
