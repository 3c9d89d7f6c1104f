"""`import hermes` through the command line, on made-up homes and on those that the real Hermes writes."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.clock import at
from tests.support.hermes import *  # noqa: F403  the fixture
from tests.support.hermes_home import HermesHome
from tests.support.model import said
from tests.support.programs import configure, wait_for


@contextmanager
def following(cli, folder, log):
    """Yields the process once its first pass is over. It must end cleanly on SIGTERM."""
    with log.open("w") as file:
        command = cli.argv("import", "hermes", folder, "--follow", "--json")
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True)
    with process:
        try:
            assert "not_carried_over" in json.loads(process.stdout.readline() or "{}"), log.read_text()
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0, log.read_text()


def test_an_imported_script_job_runs_here_only_after_activation(cli, tmp_path):
    old = HermesHome(tmp_path / "old")
    old.job(script="say.sh", no_agent=True, skills=["gone"])
    old.write("scripts/say.sh", "echo from the script")
    told = cli("import", "hermes", old.path).stdout
    assert "Imported 1 job, 1 file." in told and "skill gone" in told and "--activate" in told
    assert "--activate" in cli("cron", "run", "digest", code=1).stderr
    old.write("cron/ticker_heartbeat", "0")
    done = cli("import", "hermes", old.path, "--activate")
    assert "Activated 1 job." in done.stdout and "run twice" in done.stderr
    cli("cron", "run", "digest", "--wait")
    assert "from the script" in cli("cron", "output", cli.json("cron", "runs")[0]["id"]).stdout


def test_a_wrong_folder_is_refused_before_anything_is_made(cli, home, tmp_path):
    assert "not a Hermes home" in cli("import", "hermes", tmp_path / "nothing", code=1).stderr
    HermesHome(home)
    assert "another --home" in cli("import", "hermes", home, code=1).stderr
    assert {path.name for path in home.iterdir()} == {"config.toml", "config.yaml"}


def test_follow_mirrors_each_change_and_outlasts_a_damaged_file(cli, connect, tmp_path):
    old, es, log = HermesHome(tmp_path / "old"), connect(clock=None), tmp_path / "follow.log"
    old.job()
    with following(cli, old.path, log) as process:
        id = old.run(1, "running")
        assert json.loads(process.stdout.readline())["runs"] == 1
        old.write("cron/jobs.json", "{")
        wait_for(lambda: "cannot read" in log.read_text(), "the damage to be reported")
        old.run(1, output="done")
        old.job()
        wait_for(lambda: es.runs.get(id).status == "completed", "the end to be mirrored")
    assert es.runs.output(id).output == "done"


_WRITE_SESSIONS = """
from gateway.config import Platform, load_gateway_config
from gateway.session import SessionSource, SessionStore

config = load_gateway_config()
store = SessionStore(config.sessions_dir, config)
direct = store.get_or_create_session(SessionSource(Platform.TELEGRAM, "1001", user_id="7"))
first = direct.session_id
direct = store.reset_session(direct.session_key)
store.append_to_transcript(direct.session_id, {"role": "user", "content": "Plan my week."})
store.mark_resume_pending(direct.session_key, "restart_timeout")
group = store.get_or_create_session(SessionSource(Platform.DISCORD, "30", chat_type="group", user_id="8"))
store.suspend_session(group.session_key)
print(first, direct.session_key, direct.session_id, group.session_key, group.session_id)
"""


def test_a_home_that_hermes_wrote_imports_whole(hermes, cli, connect, home):
    hermes.configure({"timezone": "Asia/Tokyo", "session_reset": {"mode": "idle", "idle_minutes": 90}})
    hermes.model.script = lambda request: "Three headlines."
    files = HermesHome(hermes.home)
    files.write("scripts/check.sh", "echo checking; exit 3")
    files.write("skills/news/SKILL.md", "---\nname: news\ndescription: News.\n---\nBe brief.")
    hermes("cron", "create", "0 8 * * *", "Sum up.", "--name", "digest", "--skill", "news")
    hermes("cron", "create", "30m", "--name", "once", "--script", "check.sh", "--no-agent")
    hermes("cron", "create", "every 2h", "--name", "check", "--script", "check.sh", "--no-agent")
    for name in ("digest", "once"):
        hermes("cron", "run", name)
    first, direct, direct_id, group, group_id = hermes.python(_WRITE_SESSIONS).stdout.split()[-5:]
    before = files.snapshot()

    report = cli.json("import", "hermes", hermes.home)
    assert {item["what"] for item in report["not_carried_over"]} == {"setting model", "transcripts"}
    assert cli.json("import", "hermes", hermes.home)["events"] == 0
    assert files.snapshot() == before

    es = connect(clock=None)
    theirs = json.loads((hermes.home / "cron/jobs.json").read_text())["jobs"]
    assert [(job.id, job.tz, job.state) for job in es.jobs.list()] == [(j["id"], "Asia/Tokyo", "held") for j in theirs]
    assert [job.next_run_at.timestamp() for job in es.jobs.list()] == [at(j["next_run_at"]) / 1e6 for j in theirs]
    once, digest = es.runs.list()
    assert [(run.job_name, run.status) for run in (digest, once)] == [("digest", "completed"), ("once", "failed")]
    assert "Three headlines." in es.runs.output(digest.id).output and "code 3" in once.error
    assert "Be brief." in (home / "skills/news/SKILL.md").read_text() and (home / "scripts/check.sh").exists()
    assert es.wiring.settings.session_reset.idle_minutes == 90
    marked = {s.key: (s.session_id, s.previous_session_id, s.resume_reason, s.suspended) for s in es.recovery.list()}
    assert marked == {direct: (direct_id, first, "restart_timeout", False), group: (group_id, None, None, True)}

    assert es.turns.next() is None
    cli("import", "hermes", hermes.home, "--activate")
    assert es.turns.next().prompt.endswith("Plan my week.")
    cli("verify")


@pytest.mark.parametrize("route", ["hermes_command", "hermes_url"])
def test_hermes_as_the_agent_goes_on_with_an_imported_sessions_transcript(hermes, cli, home, serve, route):
    hermes.python(_WRITE_SESSIONS)
    cli("import", "hermes", hermes.home, "--activate")
    agent = {route: hermes.argv} if route == "hermes_command" else {route: hermes.gateway(), "api_key": hermes.key}
    configure(home, "\n".join(f"agent.{key} = {json.dumps(value)}" for key, value in agent.items()))
    served = serve()
    outcome = served.outcome(served.send("And next month?", chat="1001", platform="telegram"))
    assert outcome["status"] == "answered", outcome
    assert said(hermes.model.requests[-1])[0].startswith("Plan my week.")


def test_follow_records_a_run_that_hermes_makes(hermes, cli, connect, tmp_path):
    es, gate = connect(clock=None), tmp_path / "go"
    (hermes.home / "scripts").mkdir()
    (hermes.home / "scripts/slow.sh").write_text(f"until [ -e {gate} ]; do sleep 0.1; done; echo exported")
    with following(cli, hermes.home, tmp_path / "follow.log"):
        hermes("cron", "create", "0m", "--name", "export", "--script", "slow.sh", "--no-agent")
        hermes.gateway()
        (run,) = wait_for(lambda: es.runs.list(status="running"), "the run to be seen going", timeout=120)
        gate.touch()
        wait_for(lambda: es.runs.get(run.id).status == "completed", "its end to be mirrored")
    assert (run.job_name, run.source, len(es.runs.list())) == ("export", "hermes", 1)
    assert "exported" in es.runs.output(run.id).output
    assert run.id in hermes("cron", "runs").stdout
