"""`hermes-es cron` and `hermes-es exec`, as a person and a script use them."""

import json
import re
import subprocess

import psutil
import pytest

from tests.support.programs import configure, wait_for


def rows(done):
    """A table's rows, each as a dict by heading."""
    heading, *lines = done.stdout.splitlines()
    columns = [(found[0].split(" (")[0], found.start()) for found in re.finditer(r"\S+( \S+)*", heading)]
    ends = [start for _, start in columns[1:]] + [None]
    return [{name: line[start:end].strip() for (name, start), end in zip(columns, ends, strict=True)} for line in lines]


@pytest.fixture
def live(connect):
    return connect(clock=None)


def test_create_says_how_it_read_the_schedule_and_what_the_job_lacks(cli):
    flags = ["--name", "news", "--tz", "Asia/Tokyo", "--skill", "digest", "--script", "x.sh", "--deliver", "discord:1"]
    done = cli("cron", "add", "weekdays at 9am", "Sum up.", *flags)
    assert "cron 0 9 * * 1-5 in Asia/Tokyo" in done.stdout and done.stdout.count("09:00:00 JST") == 3
    for lack in ("x.sh does not exist", "skills/digest/SKILL.md", "for discord", "no agent", "no service"):
        assert lack in done.stderr


def test_every_flag_reaches_the_job_and_edit_changes_or_clears_it(cli, home):
    flags = "--id j --skill a --skill b --repeat 3 --catch-up all --overlap queue --retries 2 --retry-delay 5 --model m"
    flags += f" --idle-timeout 0 --max-runtime 60 --context-from j --failure-deliver local --workdir {home}"
    job = cli.json("cron", "create", "@daily", "Hello", *flags.split())
    expected = {"id": "j", "repeat": 3, "catch_up": "all", "overlap": "queue", "retries": 2, "retry_delay": 5}
    expected |= {"model": "m", "idle_timeout": 0, "max_runtime": 60, "context_from": ["j"], "workdir": str(home)}
    assert job.items() >= expected.items()
    edits = ["--add-skill", "c", "--remove-skill", "a", "--workdir", "", "--context-from", "", "--repeat", "0"]
    job = cli.json("cron", "edit", "j", "--schedule", "every 2h", *edits)
    assert [job[key] for key in ("skills", "workdir", "context_from", "repeat")] == [["b", "c"], "", [], None]
    assert re.search(r"reading: +every 2h of elapsed time\n", cli("cron", "show", "j").stdout)


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["create", "0 0 9 * * *", "p"], 1, "ambiguous"),
        (["create", "@daily"], 1, "needs a prompt"),
        (["create", "@daily", "p", "--deliver", "tele gram"], 1, "delivery target"),
        (["create", "@daily", "p", "--workdir", "~nobody-at-all/x"], 1, "not a folder"),
        (["create", "@daily", "p", "--max-runtime", "nan"], 1, "max_runtime"),
        (["create", "@daily", "caf\udce9"], 1, "Error"),
        (["run", "nothing"], 1, "no job 'nothing'"),
        (["import", "nothing.json"], 1, "cannot read"),
        (["edit", "job"], 2, "Say what to change"),
        (["pause"], 2, "Name a job"),
    ],
)
def test_a_refusal_exits_1_and_bad_usage_2(cli, args, code, words):
    assert words in cli("cron", *args, code=code).stderr


def test_preview_gives_times_in_the_zone_and_in_utc_as_json(cli):
    args = ["cron", "preview", "30 2 * * *", "--tz", "Europe/Berlin", "--from", "2027-03-27 12:00", "--count", 2]
    assert cli.json(*args) == ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
    assert "Sun 2027-03-28 03:00:00 CEST" in cli(*args).stdout


def test_pause_resume_and_remove_show_in_the_list_now_and_in_the_past(cli, live):
    position = live.jobs.add("a", schedule="@yearly", name="新闻 \x9b31m", command="true").position
    cli("cron", "pause", "a")
    assert "Not shown: 1 paused" in cli("cron").stdout
    assert "新闻 \\x9b31m  @yearly   paused" in cli("cron", "list", "--all").stdout
    assert cli.json("cron", "resume", "a")["state"] == "scheduled"
    cli("cron", "pause", "--all")
    assert cli.json("cron", "status", code=1)["paused"]
    cli("cron", "resume", "--all")
    cli("cron", "rm", "a")
    assert cli.json("cron") == []
    assert [job["state"] for job in cli.json("cron", "list", "--at", position)] == ["scheduled"]


def test_an_overdue_job_is_shown_and_its_runs_and_skips_share_a_table(cli, connect, clock, live):
    clock.set("2020-01-01")
    connect().jobs.add("yearly", schedule="@yearly", command="echo out; echo why >&2; exit 3")
    assert rows(cli("cron", "list"))[0]["STATE"] == "OVERDUE"
    status = cli("cron", "status", code=1).stdout
    assert "not ticking" in status and "yearly is OVERDUE" in status
    cli("cron", "tick")
    live.runs.start(live.runs.claim("yearly").id)
    going, failed, skipped = rows(cli("cron", "history", "yearly"))
    assert going["STATUS"] == "running" and going["SILENT"]
    assert (failed["JOB"], failed["DETAIL"]) == ("yearly", "the command exited with code 3: why") and failed["TOOK"]
    assert (skipped["STATUS"], skipped["WHEN"]) == ("skipped", "2021-01-01 00:00:00")
    assert rows(cli("cron", "skips"))[0]["REASON"] == "missed"
    output = cli("cron", "output", failed["RUN"])
    assert (output.stdout, output.stderr) == ("out\n", "why\n")
    assert cli.json("cron", "output", "yearly")["status"] == "running"


def test_with_no_service_run_and_backfill_do_the_work_themselves(cli, live):
    live.jobs.add("job", schedule="@yearly", command="echo hi; test -n $HERMES_ES_RUN_ID")
    live.jobs.add("bad", schedule="@yearly", command="exit 4")
    slots = cli.json("cron", "backfill", "job", "--from", "2021-01-01", "--to", "2022-01-01")
    assert slots == ["2021-01-01T00:00:00Z", "2022-01-01T00:00:00Z"]
    live.jobs.pause("job")
    assert cli("cron", "run", "job").stdout.startswith("hi\nRun ")
    assert "code 4" in cli("cron", "run", "bad", code=1).stderr
    assert [run.source for run in live.runs.list("job", status="completed")] == ["manual", "backfill", "backfill"]
    assert live.jobs.get("job").state == "paused"


def test_the_service_takes_a_manual_run_is_not_held_up_by_it_and_ends_it_on_cancel(cli, live, serve, home):
    live.jobs.add("slow", schedule="@yearly", command="echo $$; exec sleep 600", retries=3)
    serve()
    run = cli.json("cron", "run", "slow")["id"]
    sleeper = psutil.Process(int(wait_for(lambda: live.runs.output(run).output, "its output")))
    live.jobs.add("quick", schedule="in 0s", command="echo quick")
    wait_for(lambda: live.runs.list("quick", status="completed"), "the other job")
    assert cli("cron", "run", "quick", "--wait").stdout.startswith("quick\n")
    assert "ticking" in cli("cron", "status").stdout
    assert cli.json("cron", "cancel", run[:8])["reason"] == "cancelled"
    wait_for(lambda: not sleeper.is_running(), "its process to end")
    assert "already ended" in cli("cron", "cancel", run, code=1).stderr


def test_under_serve_a_bad_file_is_reported_and_the_stored_jobs_keep_running(cli, live, serve, tmp_path):
    (path := tmp_path / "jobs.json").write_text('[{"id": "good", "schedule": "every 1s", "command": "true"}]')
    assert cli.json("cron", "import", path) == {"created": 1, "updated": 0, "unchanged": 0}
    exported = json.loads(cli("cron", "export").stdout)["jobs"]
    path.write_text(json.dumps([{**exported[0], "command": "false"}, {"id": "bad", "schedule": "?", "command": "x"}]))
    assert "job 'bad': schedule" in cli("cron", "import", path, code=1).stderr
    assert "job 'bad': schedule" in serve("--jobs", path).log.read_text()
    wait_for(lambda: live.runs.list("good", status="completed"), "a run")


def test_exec_passes_on_input_output_and_the_exit_code_and_records_each_run(cli, live):
    done = cli("exec", "backup", "--", "sh", "-c", "cat; echo warn >&2; exit 7", input="data\n", code=7)
    assert (done.stdout, done.stderr) == ("data\n", "warn\n")
    assert cli("exec", "backup", "--", "echo", "--json", "a  b").stdout == "--json a  b\n"
    cli("exec", "backup", "--", "sh", "-c", "kill -9 $$", code=137)
    cli("exec", "backup", "--", "no-such-program", code=127)
    found = live.runs.list("backup")[::-1]
    assert [(run.source, run.exit_code) for run in found] == [("exec", 7), ("exec", 0), ("exec", -9), ("exec", 127)]
    assert (live.runs.output(found[0].id).output, live.jobs.get("backup").next_run_at) == ("data\n", None)


def test_a_stopped_exec_ends_its_command_and_records_that(cli, live):
    argv = cli.argv("exec", "job", "--", "sh", "-c", "echo $$; exec sleep 600")
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        sleeper = psutil.Process(int(process.stdout.readline()))
        process.terminate()
        assert process.wait(60) == 1
    assert not sleeper.is_running()
    assert [(run.status, run.reason) for run in live.runs.list()] == [("failed", "interrupted")]


@pytest.mark.parametrize(("limit", "shown", "cut"), [(1, 2, "skips"), (2, 3, "skips"), (3, 4, None)])
def test_the_table_of_runs_says_when_it_leaves_skips_out(cli, es, clock, limit, shown, cut):
    es.jobs.add("job", schedule="every 1m", command="true")
    for _ in range(4):
        clock.at += 60_000_000
        es.runs.claim_due()
    done = cli("cron", "runs", "--limit", str(limit))
    assert [row["STATUS"] for row in rows(done)] == ["skipped"] * (shown - 1) + ["claimed"]
    assert done.stderr == (f"Of the {cut}, these are the latest {limit}. --limit shows more.\n" if cut else "")


def test_common_slips_are_named(cli, home):
    assert "in quotes" in cli("cron", "create", "every", "1h", "--command", "true", code=2).stderr
    assert "`cron runs`" in cli("runs", code=2).stderr
    first, second = (cli("cron", "create", "@daily", "--name", "twin", "--command", "true") for _ in range(2))
    assert "named" not in first.stderr and "2 jobs are named 'twin'" in second.stderr
    cli("export", "--out", home / "events.CSV")
    assert (home / "events.CSV").read_text("utf-8-sig").startswith("position,")
    configure(home, 'agent.comand = ["cat"]')
    assert "agent.comand: unknown key; did you mean command?" in cli("cron", "list", code=1).stderr
