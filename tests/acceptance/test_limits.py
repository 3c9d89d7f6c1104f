"""Each limit at its default, in a process whose memory and processor time are capped: refused above, working below."""

import json
import resource
import subprocess
from pathlib import Path

import pytest

from hermes_es import QueueFull
from hermes_es.api.calls import TransactionDoor
from hermes_es.api.connection import Api
from tests.support.programs import configure

MIB = 1 << 20


@pytest.fixture
def capped(cli):
    def capped(*args, stdin="/dev/null", mebibytes=300, cpu_seconds=15):
        def cap():
            resource.setrlimit(resource.RLIMIT_DATA, (mebibytes * MIB,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)

        with Path(stdin).open("rb") as file:
            done = subprocess.run(cli.argv(*args), stdin=file, capture_output=True, text=True, preexec_fn=cap)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return capped


def refusal(done):
    assert done.returncode == 1
    return done.stderr


def jobs_file(path, count, prompt="x"):
    jobs = [{"id": str(number), "schedule": "@daily", "prompt": prompt} for number in range(count)]
    path.write_text(json.dumps(jobs, separators=(",", ":")))
    return path


def test_a_message(capped, home, tmp_path):
    configure(home, 'agent.command = ["wc", "-c"]')
    assert "limits.message_bytes" in refusal(capped("send", "-", stdin="/dev/zero"))
    for text in ("x" * (MIB + 1), "é" * (MIB // 2 + 1)):
        (tmp_path / "message").write_text(text)
        assert "limits.message_bytes" in refusal(capped("send", "-", stdin=tmp_path / "message"))
    (tmp_path / "message").write_text("x" * MIB)
    assert int(capped("send", "-", stdin=tmp_path / "message").stdout) in (MIB, MIB + 1)


def test_a_request(serve):
    served = serve()
    assert served.http.post("/api/messages", content=iter([b" " * MIB] * 2)).status_code == 413
    assert served.send("x" * MIB)["id"]


def test_waiting_messages(capped, connect):
    es = connect(clock=None)

    def fill(tx):
        api = Api(es.wiring, TransactionDoor(es.wiring, tx))
        for number in range(999):
            api.queue.send(f"/queue {number}", platform="cli", chat_id="default")

    es.wiring.store.execute(fill, "test")
    assert capped("send", "/queue the last", "--no-wait").returncode == 0
    assert "limits.waiting_messages" in refusal(capped("send", "/queue one too many", "--no-wait"))
    with pytest.raises(QueueFull):
        es.queue.send("a plain one too", platform="cli", chat_id="default")
    assert len(json.loads(capped("queue", "--json").stdout)) == 1000


def test_the_size_of_a_jobs_file(capped, tmp_path):
    assert "limits.jobs_file_bytes" in refusal(capped("cron", "import", "/dev/zero"))
    path = jobs_file(tmp_path / "jobs.json", 64, "x" * (MIB - 100))
    assert 64 * MIB - 10_000 < path.stat().st_size <= 64 * MIB
    assert json.loads(capped("cron", "import", path, "--json", mebibytes=800).stdout)["created"] == 64


def test_the_number_of_jobs(capped, tmp_path):
    path = tmp_path / "jobs.json"
    path.write_text("[" + ",".join(['{"schedule":"1m","prompt":"x"}'] * 2_000_000) + "]")
    assert "limits.jobs" in refusal(capped("cron", "import", path))
    assert "limits.jobs" in refusal(capped("cron", "import", jobs_file(path, 100_001)))
    loaded = capped("cron", "import", jobs_file(path, 100_000), "--json", mebibytes=1200, cpu_seconds=90)
    assert json.loads(loaded.stdout)["created"] == 100_000
    assert "limits.jobs" in refusal(capped("cron", "create", "@daily", "one more"))


def test_the_output_of_a_run(capped, cli, connect):
    for name, size in (("whole", 16 * MIB), ("endless", 600 * MIB)):
        cli("cron", "create", "manual", "--id", name, "--command", f"yes | head -c {size}")
        assert capped("cron", "run", name, "--json").returncode == 0
    es = connect()
    endless, whole = (es.runs.output(run.id).output for run in es.runs.list())
    assert whole == "y\n" * 8 * MIB
    assert f"{584 * MIB} bytes left out" in endless and len(endless) < 16 * MIB + 100
