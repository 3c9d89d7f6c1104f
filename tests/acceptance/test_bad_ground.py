"""A full disk, a damaged store or a bad setting gives one clear message, and loses nothing that was acknowledged."""

import resource
import sqlite3
import subprocess
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

import hermes_es
from tests.support.programs import configure, shell_agent


def one_line(done):
    (line,) = done.stderr.splitlines()
    return line


def test_a_full_disk_refuses_a_command_and_keeps_what_came_before(home, cli):
    cli("cron", "create", "every 1h", "--command", "true", "--name", "kept")
    full = subprocess.run(
        cli.argv("cron", "create", "every 1h", "x" * 100_000),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)),
    )
    assert (full.returncode, full.stdout) == (1, "")
    assert "full" in one_line(full)
    assert [job["name"] for job in cli.json("cron", "list")] == ["kept"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit a process that is running")
def test_a_service_on_a_full_disk_refuses_messages_and_carries_on_once_there_is_room(home, cli, serve):
    shell_agent(home, "cat")
    served = serve()
    before = served.send("before")
    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    refused = served.http.post("/api/messages", json={"platform": "api", "chat_id": "1", "text": "during"})
    assert refused.status_code == 503
    assert "full" in refused.json()["error"]
    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert served.outcome(before)["reply"] == "before"
    assert served.outcome(served.send("after"))["reply"] == "after"
    assert "during" not in cli("log", "--json").stdout
    cli("verify")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (lambda path: path.write_bytes(b""), "missing or empty"),
        (lambda path: path.unlink(), "missing or empty"),
    ],
)
def test_a_damaged_store_is_named_and_left_as_it_is(home, cli, damage, message):
    cli("cron", "create", "every 1h", "--command", "true")
    path = home / "events.db"
    damage(path)
    before = path.exists() and path.read_bytes()
    for command in (["cron", "list"], ["serve", "--port", "0"], ["send", "hello"]):
        line = one_line(cli(*command, code=1))
        assert message in line
        assert "restore" in line
    assert (path.exists() and path.read_bytes()) == before


def test_a_newer_store_is_named(home, cli):
    cli("cron", "list")
    with closing(sqlite3.connect(home / "events.db")) as database, database:
        database.execute("UPDATE meta SET value = '2' WHERE key = 'format'")
    assert "newer hermes-es" in one_line(cli("cron", "list", code=1))


@pytest.mark.parametrize(
    ("config", "env", "words"),
    [
        ("[queue]\nmood = 'fifo'", {}, ["config.toml", "queue.mood: unknown key"]),
        ("[queue]\nmode = 'lifo'", {}, ["queue.mode", "'latest', 'fifo' or 'interrupt'"]),
        ("[queue", {}, ["config.toml", "line 2"]),
        ("", {"HERMES_ES_TIMEZONE": "Mars/Olympus"}, ["HERMES_ES_TIMEZONE", "unknown time zone"]),
        ("", {"HERMES_ES_HTTP__PROT": "1"}, ["HERMES_ES_HTTP__PROT", "unknown key"]),
        ("store = 'mysql://user:hunter2@db/x'", {}, ["store", "postgresql://"]),
    ],
)
def test_a_bad_setting_is_named(home, cli, config, env, words):
    cli("cron", "list")
    configure(home, config)
    line = one_line(cli("cron", "list", code=1, env=env))
    assert all(word in line for word in words), line
    assert "hunter2" not in line


def test_a_bad_jobs_file_keeps_an_empty_service_from_starting(home, cli):
    (home / "jobs.json").write_text('[{"id": "good", "schedule": "@daily", "command": "true"}, {"id": "bad"}]')
    assert "job 'bad': schedule" in one_line(cli("serve", "--port", 0, "--jobs", home / "jobs.json", code=1))
    assert cli.json("cron", "list") == []


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "9p", "virtiofs"])
def test_a_shared_file_system_is_refused_with_the_ways_out(home, monkeypatch, kind):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4"), SimpleNamespace(mountpoint=str(home), fstype=kind)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    with pytest.raises(hermes_es.StoreError, match=f"is on {kind}.*local disk.*postgresql"):
        hermes_es.connect(home)
    assert not (home / "events.db").exists()


def test_the_home_and_its_store_are_private(tmp_path):
    with hermes_es.connect(tmp_path / "new"):
        assert (tmp_path / "new").stat().st_mode & 0o777 == 0o700
        assert {path.stat().st_mode & 0o777 for path in (tmp_path / "new").glob("events.db*")} == {0o600}
