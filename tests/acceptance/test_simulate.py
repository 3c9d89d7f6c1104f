"""`simulate`, `repro` and the pytest plugin, through real processes."""

import shutil
import subprocess
import sys

from tests.support.programs import wait_for


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=120)


def test_the_digest_is_the_same_in_every_process_and_the_home_is_left_alone(cli, home):
    reports = [cli.json("simulate", "--seed", 7, "--seeds", 20, env={"PYTHONHASHSEED": salt}) for salt in "12"]
    assert reports[0]["ok"] and reports[0]["seeds"] == 20
    assert reports[0]["digest"] == reports[1]["digest"] != cli.json("simulate", "--seeds", 1)["digest"]
    assert [path.name for path in home.iterdir()] == ["config.toml"]


def test_a_real_crash_becomes_a_test_that_needs_no_store(cli, serve, home, tmp_path):
    served = serve()
    cli("cron", "create", "in 0s", "--name", "payroll", "--command", "echo confidential; exec sleep 60")
    (run,) = wait_for(lambda: [run for run in cli.json("cron", "runs") if run["status"] == "running"])
    out = tmp_path / "test_crash.py"
    assert "no incident" in cli("repro", run["id"], "--out", out, code=1).stderr
    served.kill()
    cli("cron", "tick")
    assert cli.json("repro", run["id"][:8], "--out", out)["verdicts"] == ["node.lost", "run.unknown"]
    assert "exists" in cli("repro", "payroll", "--out", out, code=1).stderr
    assert "there is no run, job" in cli("repro", "nothing", "--out", out, "--force", code=1).stderr
    assert "confidential" not in out.read_text() and "payroll" not in out.read_text()
    shutil.rmtree(home)
    assert "1 passed" in python("-m", "pytest", out.name, cwd=tmp_path).stdout


def test_loading_the_plugin_imports_nothing_else(tmp_path):
    new = "import sys, pytest; old = set(sys.modules); import hermes_es.testing.plugin; print(*set(sys.modules) - old)"
    loaded = python("-c", new, cwd=tmp_path).stdout.split()
    assert sorted(loaded) == ["hermes_es", "hermes_es.testing", "hermes_es.testing.plugin"]
