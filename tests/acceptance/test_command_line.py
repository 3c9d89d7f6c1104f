"""What holds for the command line as a whole."""

import os
import subprocess

import pytest

from tests.support.past import finished
from tests.support.programs import HERMES_ES, Cli, configure, shell_agent


def findings(cli, **options):
    return {check["name"]: " ".join(check["findings"]) for check in cli.json("doctor", **options) if check["findings"]}


def test_doctor_finds_nothing_in_a_good_home(home, cli, serve):
    home.chmod(0o700)
    shell_agent(home, "cat")
    cli("cron", "create", "every 1h", "a prompt")
    serve()
    assert findings(cli) == {}


def test_doctor_finds_the_usual_misconfigurations(home, cli):
    home.chmod(0o755)
    configure(home, 'http.host = "0.0.0.0"\nchronos.callback_url = "http://127.0.0.1:1"')
    cli("cron", "create", "every 1h", "x", "--skill", "gone", "--script", "gone.sh", "--deliver", "telegram:1")
    found = findings(cli, code=1, env={"HERMES_CRON_TIMEOUT": "10m"})
    for name, words in {
        "home": ["chmod 700"],
        "scheduler": ["not ticking"],
        "jobs": ["no agent", "gone.sh", "skills/gone/SKILL.md", "telegram"],
        "network": ["no TLS", "chronos.token"],
        "timeouts": ["HERMES_CRON_TIMEOUT"],
    }.items():
        assert all(word in found[name] for word in words), found[name]
    configure(home, "nonsense = 1")
    assert "nonsense: unknown key" in findings(cli, code=1)["settings"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("cr", ["cron"]), ("cron pa", ["pause"]), ("cron create x --catch-up s", ["skip"]), ("cron run di", ["digest"])],
)
def test_the_shell_completes_commands_values_and_jobs(home, cli, typed, offered):
    cli("cron", "create", "manual", "--id", "digest")
    words = {"COMP_WORDS": f"hermes-es {typed}", "COMP_CWORD": str(len(typed.split()))}
    env = {**os.environ, **words, "_HERMES_ES_COMPLETE": "bash_complete", "HERMES_ES_HOME": str(home)}
    done = subprocess.run(HERMES_ES, env=env, capture_output=True, text=True, check=True)
    assert [line.partition(",")[2] for line in done.stdout.splitlines()] == offered


def test_help_lists_every_command_and_bad_usage_exits_2(cli):
    listed = cli("--help").stdout
    assert all(f"  {name} " in listed for name in ("serve", "cron", "why", "demo", "doctor"))
    assert "No such command" in cli("frobnicate", code=2).stderr


def test_a_reader_that_goes_away_is_no_error_message(cli):
    with subprocess.Popen(
        cli.argv("cron", "preview", "every 1s", "--count", 10_000), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_quick_listing_is_the_full_one_and_loads_no_models(home, cli, es, clock):
    clock.set("2020-01-01")
    es.jobs.add("late", schedule="every 1h", command="true", repeat=5, deliver="local,telegram:1")
    es.jobs.add("far", schedule="2099-01-01", tz="Asia/Tokyo", name="名前", prompt="x")
    for name in ("paused", "removed", "idle"):
        es.jobs.add(name, schedule="manual")
    es.jobs.pause("paused")
    es.jobs.remove("removed")
    es.runs.fail(es.runs.claim("late").id)
    es.runs.claim("late")
    for overdue, change in ((True, es.jobs.pause_all), (False, es.jobs.resume_all)):
        full = cli("cron", "list", "--all", "--at", "now").stdout
        quick = cli("cron", "list", "--all", env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert (quick.stdout, "OVERDUE" in full) == (full, overdue)
        assert "click" in quick.stderr and "pydantic" not in quick.stderr
        change()
    configure(home, "scheduler.overdue_seconds = 1e9")
    assert "OVERDUE" not in cli("cron", "list").stdout


@pytest.mark.parametrize("command", ["cron list", "log", "session list", "doctor", "backup b.db", "cron pause x"])
def test_a_mistyped_home_is_named_and_not_made(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    done = Cli(tmp_path / "typo")(*command.split(), code=1)
    assert f"there is no home at {tmp_path / 'typo'}" in done.stdout + done.stderr
    assert not list(tmp_path.iterdir())


def test_the_default_home_is_made_and_so_is_one_that_is_given_work(tmp_path):
    env = {**os.environ, "HERMES_ES_HOME": str(tmp_path / "default")}
    assert subprocess.run([*HERMES_ES, "cron", "list", "--json"], env=env, capture_output=True).stdout == b"[]\n"
    assert "--home" in Cli("")("cron", "list", code=2, env=env).stderr
    Cli(tmp_path / "new")("cron", "create", "manual")
    assert len(Cli(tmp_path / "new").json("cron", "list")) == 1


def test_an_option_before_a_subcommand_is_not_ignored(cli):
    assert "--status" in cli("outbox", "--status", "failed", "drop", "--all", code=2).stderr
    assert "--json" in cli("cron", "--json", "runs", code=2).stderr


def test_an_empty_answer_says_what_was_looked_for(cli, es):
    es.jobs.add("digest", schedule="manual")
    assert "job digest has not run yet" in cli("cron", "output", "digest", code=1).stderr
    finished(es, "digest")
    assert cli("cron", "runs", "--status", "failed").stdout == "No run is failed.\n"
    assert cli("outbox", "--status", "failed").stdout == "No delivery is failed.\n"


def test_stepping_past_the_end_of_the_log_stops_there(cli, es):
    es.jobs.add("digest", schedule="manual")
    assert [step["event"]["position"] for step in cli.json("diff", 0, 99, "--step")] == [1]
