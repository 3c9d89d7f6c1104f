"""Real processes: being spawned blocked, identity, activity, and being ended."""

import asyncio
import os
import subprocess
import sys

import pytest

from hermes_es.adapters import host
from hermes_es.adapters.presence import LocalPresence
from hermes_es.adapters.processes import LocalProcesses
from hermes_es.domain.node import Node
from hermes_es.ports import Launch
from hermes_es.settings import load_settings
from tests.support.programs import configure, wait_for

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells when a process started")


def spawned(script, test, **launch):
    async def main():
        processes, output = LocalProcesses(os.environ), bytearray()
        child = processes.spawn("work", Launch(["sh", "-c", script], **launch), lambda _, data: output.extend(data))
        try:
            await test(processes, child, output)
        finally:
            child.close()
            await processes.end(child.process)

    asyncio.run(main())


def test_a_process_that_is_never_released_does_nothing(tmp_path):
    async def test(processes, child, output):
        assert processes.is_running(child.process)
        child.close()
        wait_for(lambda: not processes.is_running(child.process))

    spawned(f"touch {tmp_path}/ran", test)
    assert not (tmp_path / "ran").exists()


def test_a_large_input_arrives_whole():
    async def test(processes, child, output):
        assert await child.run() == 0
        child.close()
        assert output.decode() == "\nä" * 500_000

    spawned("cat", test, stdin="\nä" * 500_000)


def test_what_a_process_leaves_in_the_background_is_seen_and_ended_even_if_it_ignores_the_request():
    async def test(processes, child, output):
        assert await child.run() == 0
        assert processes.is_running(child.process)
        await processes.end(child.process)
        assert not processes.is_running(child.process)

    spawned("trap '' TERM; sleep 600 & exit 0", test)


@linux
def test_a_stranger_with_a_reused_pid_is_not_signalled():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        ours = host.identify(stranger.pid)
        for earlier in ({"start": ours.start - 1}, {"boot": "other"}, {"namespace": "other"}, {"start": None}):
            asyncio.run(LocalProcesses({}).end(ours.model_copy(update=earlier)))
            assert stranger.poll() is None
        asyncio.run(LocalProcesses({}).end(ours))
        assert stranger.wait(30) == -15


@linux
def test_death_needs_proof(tmp_path):
    presence = LocalPresence(tmp_path)
    me, _ = presence.join("node")
    with subprocess.Popen(["true"]) as gone:
        pass

    def owner(**differs):
        return presence.probe(Node("node", process=me.model_copy(update=differs))).owner

    assert owner() == owner(start=None) == owner(pid=gone.pid, namespace="a container") == "alive"
    assert owner(pid=gone.pid) == owner(start=me.start - 1) == "dead"
    presence.release("node")
    assert owner() == owner(namespace="a container") == "dead"
    presence.leave("node")
    assert owner() == owner(namespace="a container") == "cannot_tell"
    assert owner(boot="earlier") == "dead"


@pytest.mark.parametrize(
    ("work", "status", "reason"),
    [
        ("while time.time() < end: pass", "completed", None),
        ("while time.time() < end: print(flush=True); time.sleep(0.1)", "completed", None),
        ("while True: time.sleep(0.2)", "failed", "idle_timeout"),
    ],
    ids=["quiet but busy", "talking", "only polling"],
)
def test_activity_is_output_or_real_use_of_the_processor(home, cli, work, status, reason):
    configure(home, "liveness.stamp_seconds = 0.5")
    (home / "work.py").write_text(f"import time\nend = time.time() + 3\n{work}")
    cli(
        "cron", "create", "manual", "--id", "job", "--command", f"{sys.executable} work.py; true", "--idle-timeout", 1.5
    )
    run = cli.json("cron", "run", "job", code=None)
    assert (run["status"], run["reason"]) == (status, reason)
    assert status == "failed" or run["progress_at"]


def test_output_past_the_limit_keeps_its_head_and_tail_and_the_run_completes(home, cli):
    configure(home, "limits.output_bytes = 1000")
    cli("cron", "create", "manual", "--id", "job", "--command", "seq 200000")
    output = cli("cron", "output", cli.json("cron", "run", "job")["id"]).stdout
    assert output.startswith("1\n2\n") and output.endswith("\n200000\n")
    assert "1287895 bytes left out (limits.output_bytes)" in output


@pytest.mark.parametrize(
    ("text", "seconds"), [("", 600), ("soon", 600), ("1800", 1800), ("0", 0), ("-1", 0), ("nan", 0)]
)
def test_the_timeout_variable_of_hermes(home, text, seconds):
    assert load_settings(home, {"HERMES_CRON_TIMEOUT": text}).liveness.inactivity_seconds == seconds
