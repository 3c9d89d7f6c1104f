"""kill -9, done to real processes."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.support.programs import configure, shell_agent, wait_for

# It notes each call, and hangs while the file `hang` exists.
AGENT = 'prompt=$(cat); echo "$HERMES_ES_SESSION_ID $$" >> calls; '
AGENT += 'while [ -e hang ]; do sleep 0.05; done; echo "re: $prompt"'


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def is_running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.both_databases
def test_a_kill_in_mid_run_and_mid_turn_loses_nothing_and_repeats_nothing(home, cli, serve):
    shell_agent(home, AGENT)
    (home / "hang").touch()
    job = cli.json("cron", "create", "in 0s", "--command", "echo so far; echo $$ >> ran; sleep 600")
    first = serve()
    receipts = [first.send("the long request")]
    wait_for(lambda: lines(home / "calls") and lines(home / "ran"), "the run and the turn")
    receipts += [first.send(f"/queue {word}") for word in ("one", "two", "three")]
    (run,) = cli.json("cron", "runs")
    assert cli("cron", "output", run["id"]).stdout == "so far\n"
    first.kill()
    assert [message["text"] for message in cli.json("queue")] == ["one", "two", "three"]

    second = serve()
    assert not is_running(int(lines(home / "ran")[0]))
    assert not is_running(int(lines(home / "calls")[0].split()[1]))
    assert [(row["resume_reason"], row["restart_count"]) for row in cli.json("recovery")] == [
        ("restart_interrupted", 1)
    ]
    (home / "hang").unlink()
    resumed, *queued = (second.outcome(receipt)["reply"] for receipt in receipts)
    assert "interrupted by a restart" in resumed
    assert resumed.endswith("the long request")
    assert queued == ["re: one", "re: two", "re: three"]
    assert [line.split()[0] for line in lines(home / "calls")] == [receipts[0]["session_id"]] * 5
    assert cli.json("recovery") == []

    assert second.stop() == 0
    cli("cron", "tick")
    assert [(run["status"], run["reason"]) for run in cli.json("cron", "runs")] == [("unknown", "owner_dead")]
    assert cli("cron", "output", run["id"]).stdout == "so far\n"
    assert cli.json("cron", "show", job["id"])["last_status"] == "unknown"
    assert len(lines(home / "ran")) == 1


def test_a_turn_that_is_killed_three_times_in_a_row_suspends_its_session(home, cli, serve):
    shell_agent(home, AGENT)
    (home / "hang").touch()
    served = serve()
    poison = served.send("poison")
    for kills in (1, 2, 3):
        wait_for(lambda kills=kills: len(lines(home / "calls")) == kills, "the turn")
        served.kill()
        served = serve()
    assert [(row["suspended"], row["restart_count"]) for row in cli.json("recovery")] == [(True, 3)]
    assert "suspended" in served.outcome(poison)["notice"]

    (home / "hang").unlink()
    answer = served.outcome(served.send("hello"))
    assert answer["session_id"] != poison["session_id"]
    assert "Session has been reset" in answer["notice"]
    assert "poison" not in answer["reply"]
    assert len(lines(home / "calls")) == 4


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGTERM, "shutdown_timeout"), (signal.SIGUSR1, "restart_timeout")]
)
def test_a_turn_that_outlasts_the_drain_is_marked_and_resumed(home, cli, serve, es, number, reason):
    shell_agent(home, AGENT)
    configure(home, "recovery.drain_seconds = 0.1")
    (home / "hang").touch()
    served = serve()
    receipt = served.send("slow")
    wait_for(lambda: lines(home / "calls"), "the turn")
    served.process.send_signal(number)
    if number == signal.SIGTERM:
        assert served.process.wait(60) == 0
        serve()
    wait_for(lambda: len(lines(home / "calls")) == 2, "the resumed turn")
    assert [(row.resume_reason, row.restart_count) for row in es.recovery.list()] == [(reason, 1)]
    assert [node.state for node in es.recovery.nodes()] == ["running", "stopped"]
    (home / "hang").unlink()
    assert es.queue.wait(receipt["id"], timeout=60).status == "answered"


def test_a_clean_stop_lets_a_turn_finish_and_marks_nothing(home, cli, serve, es):
    shell_agent(home, AGENT)
    (home / "hang").touch()
    served = serve()
    receipt = served.send("slow")
    wait_for(lambda: lines(home / "calls"), "the turn")
    served.process.send_signal(signal.SIGINT)
    wait_for(lambda: es.recovery.nodes()[0].state == "draining", "the drain")
    (home / "hang").unlink()
    assert served.process.wait(60) == 0
    serve()
    assert (es.queue.get(receipt["id"]).reply, es.recovery.list()) == ("re: slow", [])


@pytest.mark.both_databases
def test_four_processes_ticking_at_once_fire_each_slot_exactly_once(home, cli):
    configure(home, "scheduler.max_parallel = 3")
    jobs = [{"id": f"job{n}", "schedule": "in 0s", "command": "echo $HERMES_ES_JOB_ID >> fired"} for n in range(60)]
    (home / "jobs.json").write_text(json.dumps(jobs))
    cli("cron", "import", home / "jobs.json")
    tickers = [subprocess.Popen(cli.argv("cron", "tick"), stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [ticker.wait(100) for ticker in tickers] == [0] * 4
    assert sorted(lines(home / "fired")) == sorted(job["id"] for job in jobs)
    assert [run["status"] for run in cli.json("cron", "runs", "--limit", 100)] == ["completed"] * 60


def test_four_processes_can_make_one_store_at_once(home, cli):
    argv = cli.argv("cron", "create", "every 1h", "--command", "true")
    makers = [subprocess.Popen(argv, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [maker.wait(100) for maker in makers] == [0] * 4
    assert len(cli.json("cron", "list")) == 4


def test_serve_notices_a_job_that_another_process_adds_and_then_appends_nothing(home, cli, serve, connect):
    shell_agent(home, "cat")
    es = connect("liveness.stamp_seconds = 0.05", clock=None)
    serve()
    es.jobs.add("soon", schedule="in 1s", prompt="say this")
    (run,) = wait_for(lambda: es.runs.list(status="completed"), "the run")
    assert es.runs.output(run.id).output == "say this"
    head, ticked = es.events.head(), es.recovery.health().last_tick_at
    wait_for(lambda: es.recovery.health().last_tick_at > ticked, "another tick")
    assert es.events.head() == head


def test_without_an_agent_a_prompt_fails_and_says_how_to_set_one(cli):
    cli("cron", "create", "every 1h", "a prompt", "--name", "job")
    assert "[agent]" in cli("cron", "run", "job", code=1).stderr
    assert "[agent]" in cli("send", "hello", code=1).stderr
