"""What a job's run does, with real processes: commands, scripts, skills and the agent's prompt."""

import asyncio

import pytest

from hermes_es.api import working
from tests.support.programs import shell_agent


@pytest.fixture
def es(connect, home):
    """Its agent replies with its prompt."""
    shell_agent(home, "tee asked")
    return connect()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run(es, id="job", **fields):
    """Run a job, made first if fields are given. Returns the run and its output."""
    if fields:
        es.jobs.add(id, schedule="@yearly", **fields)
    ran = asyncio.run(working.run_job(es.wiring, id))
    return es.runs.get(ran), es.runs.output(ran).output


def test_the_prompt_has_skills_the_delivery_note_chained_output_and_the_scripts_in_that_order(es, home):
    write(home / "skills/digest/SKILL.md", "\ufeffAnswer in three bullets.")
    write(home / "skills/writing/tone/SKILL.md", "Be brief.")
    write(home / "scripts/fetch.py", "print('fresh data')")
    run(es, "source", command="echo upstream news")
    fields = {"skills": ["digest", "tone", "absent"], "script": "fetch.py", "context_from": ["source", "gone"]}
    _, prompt = run(es, prompt="Sum up.", deliver="origin", **fields)
    marks = ["\nAnswer in three", "Be brief.", "absent was not found", "[SILENT]", "upstream news"]
    places = [prompt.index(mark) for mark in (*marks, "## Script Output\nfresh data", "Sum up.")]
    assert places == sorted(places)


def test_a_skill_outside_the_skills_folder_is_not_read(es, home):
    write(home / "skills/real/SKILL.md", "real")
    write(home / "private/SKILL.md", "not for the agent")
    assert "not for the agent" not in run(es, skills=["../private", str(home / "private")])[1]


def test_context_is_the_latest_completed_output_cut_to_8000_characters(es, home):
    run(es, "source", command="echo old")
    for command in ("yes z | head -c 20000", "echo broken; exit 1"):
        es.jobs.edit("source", command=command)
        run(es, "source")
    _, prompt = run(es, prompt="Go.", context_from="source")
    assert (prompt.count("z"), "old" in prompt, "broken" in prompt) == (4000, False, False)


def test_a_job_can_be_shown_its_own_last_output(es):
    assert run(es, prompt="again", context_from="self")[1] == "again"
    assert run(es)[1].count("again") == 2


@pytest.mark.parametrize(
    ("script", "woken"),
    [
        ("echo news", True),
        ("true", False),
        ("""echo news; echo '{"wakeAgent": false}'; echo""", False),
        ("""echo '{"wakeAgent": false}'; echo news""", True),
        ("""echo '{"wakeAgent": 0}'""", True),
        ("""echo '{"wakeAgent": false}'; exit 1""", True),
    ],
)
def test_the_wake_gate_spares_the_agent_and_the_chat(es, home, script, woken):
    write(home / "scripts/gate.SH", script)
    ran, _ = run(es, prompt="Report.", script="gate.SH", deliver="telegram:1")
    assert (ran.status, (home / "asked").exists(), bool(es.deliveries.list())) == ("completed", woken, woken)


def test_a_scripts_error_goes_to_the_agent_or_without_one_fails_the_run(es, home):
    write(home / "scripts/check.sh", "echo partial; echo broke >&2; exit 3")
    ran, prompt = run(es, "with", prompt="Explain.", script="check.sh")
    assert ran.status == "completed" and "## Script Error\nthe script exited with code 3\nbroke" in prompt
    ran, output = run(es, "without", script="check.sh", no_agent=True)
    assert (ran.status, ran.exit_code, output) == ("failed", 3, "partial\n")


@pytest.mark.parametrize(("name", "words"), [("none.sh", "not exist"), ("../x.sh", "outside"), ("link.sh", "outside")])
def test_a_script_must_be_in_the_scripts_folder(es, home, name, words):
    write(home / "x.sh", "echo escaped")
    (home / "scripts").mkdir()
    (home / "scripts/link.sh").symlink_to(home / "x.sh")
    ran, output = run(es, script=name, no_agent=True)
    assert (ran.status, output) == ("failed", "") and words in ran.error


def test_an_agent_that_fails_or_says_nothing_fails_the_run_with_an_alert(connect, home):
    shell_agent(home, "grep -q fail && { echo some text; exit 1; }; true")
    es = connect()
    assert run(es, "a", prompt="fail", deliver="telegram:1")[0].reason == "exit_code"
    assert run(es, "b", prompt="hush", deliver="telegram:1")[0].reason == "empty_reply"
    assert [delivery.kind for delivery in es.deliveries.list()] == ["alert", "alert"]


def test_each_kind_of_work_runs_in_the_workdir_or_its_own_default(connect, home, monkeypatch):
    es = connect('agent.command = ["pwd", "-P"]')
    monkeypatch.setenv("HOME", str(home))
    write(home / "scripts/where.sh", "pwd -P")
    (home / "project").mkdir()
    script = {"script": "where.sh", "no_agent": True}
    cases = [
        ({"command": "pwd -P"}, home),
        (script, home / "scripts"),
        ({"command": "pwd -P", "workdir": "project"}, home / "project"),
        ({**script, "workdir": "~/project"}, home / "project"),
        ({"prompt": "where?", "workdir": str(home / "project")}, home / "project"),
    ]
    for number, (fields, folder) in enumerate(cases):
        assert run(es, str(number), **fields)[1].strip() == str(folder.resolve())
    assert "is not a folder" in run(es, command="true", workdir="gone")[0].error


def test_a_job_inherits_the_environment_without_the_services_secrets(connect, monkeypatch):
    secret = "whsec_" + "S" * 32
    hidden = {
        "TELEGRAM_BOT_TOKEN": "1:telegram-token",
        "HERMES_ES_DISCORD__TOKEN": "discord-token",
        "COPY": f"Bearer {secret}",
        "MAIL": "mailto://user:password@mail.example",
    }
    for name, value in {**hidden, "OWN_API_KEY": "the job's own"}.items():
        monkeypatch.setenv(name, value)
    es = connect(f'webhooks.a = {{url = "http://127.0.0.1:1", secret = "{secret}"}}\napprise.a = "{hidden["MAIL"]}"')
    ran, output = run(es, command="env")
    assert not [value for value in hidden.values() if value in output]
    assert {"OWN_API_KEY=the job's own", "HERMES_ES_JOB_ID=job", f"HERMES_ES_RUN_ID={ran.id}"} <= {*output.split("\n")}


def test_a_backfilled_run_is_told_its_slot(es):
    es.jobs.add("job", schedule="@daily", command="echo $HERMES_ES_SCHEDULED_FOR")
    es.jobs.backfill("job", "2027-01-01", "2027-01-02")
    ran = asyncio.run(working.tick(es.wiring))
    assert [es.runs.output(id).output for id in ran] == ["2027-01-01T00:00:00+00:00\n", "2027-01-02T00:00:00+00:00\n"]


def test_max_runtime_fails_a_busy_run_and_keeps_its_output(connect):
    ran, output = run(connect(clock=None), command="while :; do echo busy; sleep 0.05; done", max_runtime=1.5)
    assert (ran.status, ran.reason) == ("failed", "max_runtime") and output.startswith("busy\n")


def test_no_more_run_at_once_than_the_cap_allows(connect, clock):
    es = connect("scheduler.max_parallel = 2")
    for number in range(7):
        es.jobs.add(str(number), schedule="in 1m", command="true")
    clock.advance("1m")
    assert len(asyncio.run(working.tick(es.wiring))) == 7
    going, most = 0, 0
    for event in es.events.list():
        going += {"run.claimed": 1, "run.completed": -1}.get(event.type, 0)
        most = max(most, going)
    assert (going, most) == (0, 2)


@pytest.mark.parametrize("start", [b"set -e\r\n", b"\xef\xbb\xbfset -e\n"])
def test_a_bash_script_that_was_saved_on_windows_never_seems_to_succeed(es, home, start):
    (home / "scripts").mkdir()
    (home / "scripts/check.sh").write_bytes(start + b"false\necho fine\n")
    ran, output = run(es, script="check.sh", no_agent=True)
    assert (ran.status, output) == ("failed", "") and "dos2unix" in ran.error
