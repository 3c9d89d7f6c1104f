import json
import signal
import subprocess

from tests.support.past import busy_day, finished, holding, tamper
from tests.support.programs import Cli, shell_agent, wait_for


def test_two_commands_lead_from_a_lost_run_to_its_cause(cli, serve, connect, home):
    es = connect(clock=None)
    es.jobs.add("digest", schedule="manual", command="touch began; exec sleep 60")
    served = serve()
    run = es.runs.trigger("digest")
    wait_for((home / "began").exists)
    served.kill()
    es.recovery.sweep()
    assert run.id[:8] in cli("log", "--type", "run.unknown").stdout
    assert f"pid {served.process.pid} is gone" in cli("why", run.id[:8]).stdout
    lost = es.events.list(type="node.lost")[0].position
    assert "status: 'running' → 'unknown'" in cli("diff", lost - 1, lost + 1, "--step").stdout


def test_the_log_is_cut_followed_and_printed_one_event_a_line(cli, es, clock):
    def printed(*args):
        return [json.loads(line)["position"] for line in cli("log", "--json", *args).stdout.splitlines()]

    busy_day(es, clock)
    head = es.events.head()
    assert (printed(), printed("-n", 2)) == (list(range(1, head + 1)), [head - 1, head])
    assert printed("-n", 2, "--after", 5) == [6, 7]
    with subprocess.Popen(cli.argv("log", "-f", "-n", 1, "--job", "other"), stdout=subprocess.PIPE, text=True) as tail:
        try:
            assert "run.completed" in tail.stdout.readline()
            es.jobs.edit("other", command="printf '\x1b[2J'")
            assert r"""was edited: command 'true' → "printf '\x1b[2J'""" in tail.stdout.readline()
        finally:
            tail.send_signal(signal.SIGINT)
    assert tail.returncode == 0


def test_verify_prints_the_head_or_the_first_bad_position(cli, es, clock):
    busy_day(es, clock)
    assert es.events.verify().head in cli("verify").stdout
    tamper(es, "DELETE FROM events WHERE rowid = 12")
    assert "first bad position is 12" in cli("verify", code=1).stdout


def test_forget_backup_and_rebuild_work_beside_serve(cli, serve, connect, home, tmp_path):
    shell_agent(home, "cat")
    es, served = connect(clock=None), serve()
    receipt = served.send("PRIVATE words", chat="PRIVATE-chat")
    assert served.outcome(receipt)["reply"] == "PRIVATE words"
    es.jobs.add("PRIVATE-job", schedule="every 1s", command="echo PRIVATE output; exec sleep 60")
    wait_for(lambda: holding(home / "spool", "PRIVATE") if (home / "spool").exists() else None)
    assert "--yes" in cli("forget", "--session", receipt["session_key"], code=1).stderr
    cli("forget", "--session", receipt["session_key"], "--yes")
    cli("forget", "--job", "PRIVATE-job", "--yes")
    assert holding(home, "PRIVATE") == []
    cli("rebuild")
    assert served.outcome(served.send("still here"))["reply"] == "still here"
    cli("backup", tmp_path / "backup.db")
    assert "is up on this store" in cli("restore", tmp_path / "backup.db", "--replace", code=1).stderr
    assert served.stop() == 0
    assert holding(tmp_path, "PRIVATE") == []
    assert cli.json("verify")["ok"]
    elsewhere = Cli(tmp_path / "elsewhere")
    assert "Restored" in elsewhere("restore", tmp_path / "backup.db").stdout
    assert elsewhere.json("verify")["ok"]


def test_an_export_that_is_killed_loses_and_repeats_nothing(cli, es, tmp_path):
    es.jobs.add("job", schedule="manual")
    for _ in range(20):
        finished(es, "job", "x" * 1_000_000)
    folder = tmp_path / "lake"
    export = ("export", "--out", folder, "--cursor", "lake", "--text")
    with subprocess.Popen(cli.argv(*export), stdout=subprocess.DEVNULL) as killed:
        wait_for(lambda: any(folder.glob("*.ndjson*")))
        killed.kill()
    finished(es, "job")
    cli(*export)
    lines = [line for path in sorted(folder.glob("[!.]*")) for line in path.read_bytes().splitlines()]
    assert [json.loads(line)["position"] for line in lines] == list(range(1, es.events.head() + 1))
    assert not list(folder.glob("*.partial"))
