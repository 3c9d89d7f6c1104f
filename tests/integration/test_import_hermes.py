"""Importing a Hermes home. The clock stands at 4 January 2027, 00:00 UTC."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_es.api.mirror import Mirror
from hermes_es.domain.errors import Invalid, Refused
from hermes_es.domain.job import JobForgotten
from hermes_es.domain.session import SessionForgotten
from hermes_es.domain.times import instant
from projections import schedule, sessions
from tests.support.clock import at
from tests.support.hermes_home import HermesHome, epoch
from tests.support.talk import answer, crash, expire


@pytest.fixture
def old(tmp_path):
    return HermesHome(tmp_path / "hermes")


@pytest.fixture
def sync(es, old):
    """One import, as a new process would make it. Every log that a test leaves must verify."""

    def sync(activate=False, source=old):
        with Mirror(es, source.path) as mirror:
            return mirror.sync(activate=activate)

    yield sync
    assert es.events.verify().findings == []


def left_out(report):
    return {item.what: item.why for item in report.not_carried_over}


@pytest.mark.both_databases
def test_a_home_imports_once_and_is_left_untouched(es, old, sync, home):
    old.job(script="fetch.py", skills=["news"])
    old.job("paused", enabled=False)
    old.write("scripts/fetch.py", "import helper")
    old.write("scripts/helper.py", "print('x')")
    old.write("skills/media/news/SKILL.md", "Be brief.")
    old.write("skills/media/news/references/sites.md", "A list.")
    old.write("skills/unused/SKILL.md", "Not named by any job.")
    old.write("config.yaml", "timezone: Europe/Berlin\nsession_reset: {mode: daily}")
    old.run(1, output="the news")
    old.run(2, "running")
    old.session("s1", resume_pending=True)
    before = old.snapshot()
    first = sync()
    assert (first.jobs, first.runs, first.sessions, first.files, first.settings) == (2, 2, 1, 4, ["session_reset"])
    assert (first.events, first.not_carried_over) == (es.events.head(), [])
    assert (home / "skills/news/references/sites.md").read_text() == "A list."
    assert [(job.state, job.tz) for job in es.jobs.list()] == [("held", "Europe/Berlin")] * 2
    config = (home / "config.toml").read_text()
    again = sync()
    assert (again.events, again.files, again.settings, es.events.head()) == (0, 0, [], first.events)
    sync(activate=True)
    assert sync(activate=True).events == sync().events == 0
    assert (old.snapshot(), (home / "config.toml").read_text()) == (before, config)


def test_runs_keep_their_ids_times_errors_and_outputs(es, old, sync):
    old.job()
    ids = [old.run(1, output="first"), old.run(2, "failed", error="exit 3", output="partial"), old.run(3, "unknown")]
    sync()
    done, failed, unknown = reversed(es.runs.list())
    assert [(run.id, run.status) for run in (done, failed, unknown)] == [
        (ids[0], "completed"),
        (ids[1], "failed"),
        (ids[2], "unknown"),
    ]
    assert instant(done.claimed_at) == at("2027-01-01 07:00:00.25")
    assert (done.duration_seconds, done.progress_at, done.source, failed.error) == (4, None, "hermes", "exit 3")
    assert [es.runs.output(id).output for id in ids] == ["first", "partial", ""]
    assert es.deliveries.list() == []


def test_a_newer_ledger_brings_its_stamps_and_slots(es, old, sync):
    old.job()
    for minute in (1, 2):
        stamped, slot = f"2027-01-01T07:0{minute}:00+00:00", "2027-01-01T07:00:00+00:00"
        id = old.run(1, "running", progress_at=stamped, scheduled_instant=slot, handoff_pending=0)
        assert sync().runs == 1
        assert (instant(es.runs.get(id).progress_at), instant(es.runs.get(id).scheduled_for)) == (at(stamped), at(slot))


def test_runs_are_in_order_of_time_across_a_change_of_offset(es, old, sync):
    second = old.run(1, "claimed", claimed_at="2026-10-25T02:10:00+01:00")
    first = old.run(2, "claimed", claimed_at="2026-10-25T02:50:00+02:00")
    sync()
    assert [run.id for run in es.runs.list()] == [second, first]


def test_history_outlives_what_hermes_deletes(es, old, sync):
    old.job()
    kept = old.run(2, output="# Cron Job: digest\n\nsecond")
    old.run(3, job="gone", output="# Cron Job: remind me\n\nreminded")
    old.write("cron/output/digest/2027-01-01_08-00-05.md", "# Cron Job: digest (FAILED)\n\nits row is gone")
    sync()
    with closing(old.database("cron/executions.db")) as db:
        db.execute("DELETE FROM executions")
    assert sync().events == 0
    runs = [(run.job_name, run.status, es.runs.output(run.id).output.split("\n")[-1]) for run in es.runs.list()]
    assert runs == [
        ("remind me", "completed", "reminded"),
        ("digest", "completed", "second"),
        ("digest", "failed", "its row is gone"),
    ]
    assert ([job.id for job in es.jobs.list()], es.runs.list()[1].id) == (["digest"], kept)


def test_an_output_written_before_its_row_ends_is_not_a_second_run(es, old, sync):
    old.job()
    id = old.run(1, "running", output="early")
    sync()
    old.run(1)
    sync()
    assert ([run.status for run in es.runs.list()], es.runs.output(id).output) == (["completed"], "early")


def test_mirrored_work_neither_fires_nor_is_swept(es, old, sync, clock):
    old.job()
    id = old.run(1, "running", pid=os.getpid())
    head = sync().events
    clock.advance("30d")
    es.recovery.sweep()
    assert es.events.head() == head
    assert es.runs.claim_due() == []
    for refused in (lambda: es.runs.claim("digest"), lambda: es.runs.cancel(id), lambda: es.jobs.resume("digest")):
        with pytest.raises(Refused, match="Hermes"):
            refused()


@pytest.mark.both_databases
def test_activation_skips_elapsed_slots_closes_open_runs_and_keeps_a_pause(es, old, sync, clock):
    old.job()
    old.job("resting", enabled=False)
    old.job("reminder", schedule={"kind": "once", "run_at": "2027-01-04T08:00:00+01:00"})
    id = old.run(3, "running")
    sync()
    clock.run_until("2027-01-06 12:00")
    report = sync(activate=True)
    assert (report.activated_jobs, report.closed_runs) == (3, 1)
    assert (es.runs.get(id).status, es.runs.get(id).reason) == ("unknown", "imported")
    assert [es.jobs.get(job).state for job in old.jobs] == ["scheduled", "paused", "completed"]
    assert [(skip.reason, skip.count) for skip in es.jobs.skips("digest")] == [("imported", 3)]
    assert es.runs.claim_due() == []
    clock.run_until("2027-01-07 07:00")
    assert [run.job_id for run in es.runs.claim_due(limit=5)] == ["digest"]
    old.run(3, output="it did finish")
    assert (sync().runs, sync().runs) == (1, 0)
    assert (es.runs.get(id).status, es.runs.output(id).output) == ("unknown", "it did finish")


def test_activation_names_the_one_shots_that_it_skips(es, old, sync, clock):
    def one_shot(id, day, **fields):
        time = f"2027-01-0{day}T08:00:00+01:00"
        old.job(id, schedule={"kind": "once", "run_at": time}, **{"next_run_at": time, **fields})

    old.job()
    one_shot("overdue", 4)
    one_shot("done", 4, next_run_at=None, repeat={"times": 1, "completed": 1})
    one_shot("later", 9)
    clock.run_until("2027-01-06 12:00")
    assert sync().warnings == []
    (warning,) = sync(activate=True).warnings
    assert "will not run: overdue. `hermes-es cron run JOB`" in warning
    assert sync(activate=True).warnings == []
    assert es.runs.claim("overdue").status == "claimed"


def test_a_held_job_follows_hermes_through_runs_edits_pauses_and_deletion(es, old, sync, clock):
    old.job(repeat={"times": 3, "completed": 0}, enabled=False)
    old.job("doomed")
    sync()
    clock.run_until("2027-01-05 12:00")
    old.job(repeat={"times": 3, "completed": 2}, next_run_at="2027-01-06T08:00:00+01:00", prompt="New.", enabled=True)
    old.delete_job("doomed")
    assert sync().jobs == 2
    assert [(job.id, job.state, job.prompt) for job in es.jobs.list()] == [("digest", "held", "New.")]
    sync(activate=True)
    assert es.jobs.skips("digest") == []
    clock.run_until("2027-01-06 07:00")
    assert len(es.runs.claim_due()) == 1
    assert es.jobs.get("digest").state == "completed"


def test_an_edit_made_while_a_job_is_held_survives_activation(es, old, sync):
    old.job()
    sync()
    es.jobs.edit("digest", schedule="0 20 * * *", deliver="telegram:5")
    sync(activate=True)
    job = es.jobs.get("digest")
    assert (job.schedule, job.deliver) == ("0 20 * * *", ("telegram:5",))
    assert instant(job.next_run_at) == at("2027-01-04 20:00+01:00")


def test_one_home_does_not_remove_or_activate_the_jobs_of_another(es, old, sync, tmp_path):
    other = HermesHome(tmp_path / "other")
    old.job()
    id = old.run(1, "running")
    other.job("theirs")
    sync()
    sync(activate=True, source=other)
    assert [(job.id, job.state) for job in es.jobs.list()] == [("digest", "held"), ("theirs", "scheduled")]
    (old.path / "cron/jobs.json").unlink()
    assert (sync().events, es.runs.get(id).status) == (0, "running")


def test_a_job_that_is_run_here_is_never_overwritten_or_held_again(es, old, sync):
    old.job()
    sync(activate=True)
    es.jobs.edit("digest", prompt="Mine now.")
    report = sync()
    assert report.events == 0 and "not a mirror" in left_out(report)["job digest"]
    es.jobs.remove("digest")
    assert sync().events == 0


def test_bad_records_are_listed_and_the_rest_comes_over(es, old, sync, tmp_path):
    old.job(script="missing.sh", skills=["../../secret"], enabled_toolsets=["web"])
    old.job("broken", schedule={})
    old.run(1, job="broken")
    bad = old.run(2, claimed_at="yesterday")
    old.write("cron/output/digest/notes.md", "not an output")
    old.write("scripts/fine.sh", "true")
    (old.path / "scripts/outside.sh").symlink_to(old.path / "config.yaml")
    old.session("s1", model_override={"model": "m"})
    old.session("s2", chat="2", updated_at="never")
    assert set(left_out(sync())) == {
        "job broken",
        "enabled_toolsets of job digest",
        "script missing.sh",
        "scripts/outside.sh",
        "skill ../../secret",
        f"run {bad}",
        "output digest/notes.md",
        "session agent:main:telegram:dm:2",
        "model_override of session agent:main:telegram:dm:1",
    }
    assert (len(es.jobs.list()), len(es.runs.list()), len(es.sessions.list())) == (1, 1, 1)
    old.job("broken", schedule={"kind": "interval", "minutes": 5})
    sync()
    assert (es.jobs.get("broken").state, es.jobs.get("broken").last_status) == ("held", "completed")


@pytest.mark.parametrize("name", ["cron/jobs.json", "cron/executions.db", "state.db", "config.yaml"])
def test_a_damaged_file_is_named_and_nothing_is_written(es, old, sync, name):
    old.job()
    old.write(name, "{api_key: hunter2, [" * 50)
    with pytest.raises(Invalid, match=name) as raised:
        sync(activate=True)
    assert es.events.head() == 0 and "hunter2" not in str(raised.value)


def test_a_script_follows_hermes_unless_it_was_changed_here(old, sync, home):
    old.job(script="a.sh")
    for name in "ab":
        old.write(f"scripts/{name}.sh", "echo one")
    sync()
    (home / "scripts/b.sh").write_text("echo my own")
    for name in "ab":
        old.write(f"scripts/{name}.sh", "echo second")
    assert list(left_out(sync())) == ["scripts/b.sh"]
    assert [(home / f"scripts/{name}.sh").read_text() for name in "ab"] == ["echo second", "echo my own"]


def test_rows_that_are_only_in_the_wal_are_read_without_touching_it(es, old):
    old.job()
    old.run(1)
    with closing(old.database("cron/executions.db")) as live, Mirror(es, old.path) as mirror:
        live.execute("SELECT * FROM executions").fetchall()
        os.utime(old.path / "cron/executions.db", (1, 1))  # long settled, so its copy is kept between passes
        for day in (2, 3, 4):
            old.run(day)
            if day == 4:
                live.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            before = old.snapshot()
            assert mirror.is_behind
            mirror.sync()
            assert (len(es.runs.list()), old.snapshot()) == (day, before)


def test_a_database_that_is_being_written_and_checkpointed_is_read_whole(es, old):
    writer = """
import sqlite3, sys, time
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("PRAGMA wal_autocheckpoint = 20")
for n in range(1, 401):
    db.execute("INSERT INTO executions (id, job_id, status, claimed_at, error) VALUES (?, 'digest', 'failed', ?, ?)",
               (f"{n:032x}", f"2027-01-02T08:00:00.{n:06}Z", "x" * 3000))
    time.sleep(0.002)
"""
    old.run(1)
    command = [sys.executable, "-c", writer, old.path / "cron/executions.db"]
    with subprocess.Popen(command) as process, Mirror(es, old.path) as mirror:
        while process.poll() is None:
            assert mirror.sync().not_carried_over == []
        mirror.sync()
    assert [int(run.id, 16) for run in es.runs.list(limit=400)] == list(range(400, 0, -1))


def test_reset_settings_come_over_with_their_overrides(old, sync, connect):
    old.write("config.yaml", "session_reset: {mode: both, idle_minutes: 720, at_hour: 99}\ngroup_sessions_per_user: no")
    overrides = {"slack": {"mode": "IDLE"}, 'a"b.c': {"mode": "daily", "at_hour": None}}
    old.write("gateway.json", {"reset_by_platform": overrides, "reset_by_type": {"group": {"mode": "idle"}}})
    old.write(".env", "OPENAI_API_KEY=secret\nSESSION_IDLE_MINUTES=90\n")
    assert set(left_out(sync())) == {".env", "setting session_reset", "setting reset_by_platform.slack"}
    settings = connect().wiring.settings
    rules = settings.session_reset
    assert (rules.mode, rules.idle_minutes, rules.at_hour, settings.tz) == ("both", 90, 4, "UTC")
    assert [rules.policy(name, "group").mode for name in (*overrides, "irc")] == ["none", "daily", "idle"]
    assert not settings.sessions.group_sessions_per_user


def test_the_users_own_settings_are_never_changed(old, sync, home):
    own = 'timezone = "UTC"  # mine\n[session_reset]\nmode = "none"'
    (home / "config.toml").write_text(own)
    old.write("config.yaml", "session_reset: {mode: idle}\nthread_sessions_per_user: true")
    report = sync()
    assert report.settings == ["sessions"] and '"idle"' in left_out(report)["settings [session_reset]"]
    assert (home / "config.toml").read_text().startswith(own + "\n")


@pytest.mark.both_databases
def test_sessions_come_with_their_markers_and_past_ids(es, old, sync):
    key = old.session("s1", "2027-01-01 10:00")
    old.end_session("s1", "session_reset", "2027-01-02 10:00")
    old.session("s2", "2027-01-02 10:00")
    sync()
    old.end_session("s2", "idle", "2027-01-03 10:00")
    old.session("s3", "2027-01-03 10:00")
    old.end_session("s3", "daily", "2027-01-03 23:00")
    old.session(
        "s4", was_auto_reset=True, auto_reset_reason="daily", resume_pending=True, resume_reason="restart_timeout"
    )
    old.write(".restart_failure_counts", {key: 1})
    stuck = old.session("t1", chat="2", suspended=True)
    sync()
    session = es.sessions.get("s1")
    assert (session.key, session.session_id, session.was_auto_reset, session.mirrored) == (key, "s4", True, True)
    assert instant(session.active_at) == at("2027-01-03 23:00")
    ends = [(row.session_id, row.reason, row.at.day) for row in es.sessions.boundaries(key) if row.reason]
    assert ends == [("s3", "daily", 3), ("s2", "idle", 3), ("s1", "manual", 2)]
    marked = [(s.key, s.resume_reason, s.restart_count, s.suspended) for s in es.recovery.list()]
    assert marked == [(key, "restart_timeout", 1, False), (stuck, None, 0, True)]
    old.session("s4")
    sync()
    assert [s.key for s in es.recovery.list()] == [stuck]


def test_the_index_file_fills_gaps_and_a_pruned_session_comes_from_its_row(es, old, sync):
    key = old.session("from_table")
    times = dict.fromkeys(("created_at", "updated_at"), "2027-01-01T10:00:00")
    entry = {"session_id": "from_file", "origin": {"platform": "irc", "chat_id": "x"}, **times}
    old.write("sessions/sessions.json", json.dumps({"_README": "a mirror", key: entry, "agent:main:irc:dm:x": entry}))
    old.put("sessions", id="pruned", source="sms", session_key="agent:main:sms:dm:5", chat_id="5", started_at=1e9)
    old.put("sessions", id="cron_digest_1", source="cron", started_at=1e9)
    assert sync().not_carried_over == []
    assert {session.session_id for session in es.sessions.list()} == {"from_table", "from_file", "pruned"}


def test_a_message_after_activation_continues_hermess_session_under_its_key_rules(old, sync, connect):
    old.write("config.yaml", "group_sessions_per_user: false")
    key = old.session(
        "s1", chat="-5", key="agent:main:telegram:group:-5", origin={"chat_type": "group", "user_id": "7"}
    )
    old.say("s1", "user", "hello")
    sync(activate=True)
    es = connect()
    receipt = es.queue.send("more", platform="telegram", chat_id="-5", chat_type="group", user_id="8")
    assert (receipt.session_key, receipt.session_id, answer(es).agent_session) == (key, "s1", "s1")


def test_a_mirrored_session_neither_resumes_nor_expires_until_activation(old, sync, connect, clock):
    old.write("config.yaml", "session_reset: {mode: idle, idle_minutes: 600}")
    for chat, started in {"cut": "2027-01-03 23:00", "done": "2027-01-03 23:00", "stale": "2027-01-01 00:00"}.items():
        old.session(chat, started, chat, resume_pending=True, resume_reason="restart_interrupted")
        old.say(chat, "user", f"the request of {chat}")
        old.say(chat, "assistant", "on it", tool_calls=None if chat == "done" else "[{}]")
    sync()
    es = connect()
    assert es.turns.next() is None
    crash(es)
    expire(es)
    assert {session.session_id for session in es.recovery.list()} == {"cut", "done", "stale"}
    assert sync(activate=True).activated_sessions == 3
    expire(es)
    turn = answer(es)
    assert turn.session_id == "cut" and "interrupted" in turn.prompt and turn.prompt.endswith("the request of cut")
    assert (es.turns.next(), es.sessions.get("stale").reset_reason) == (None, "idle")
    assert sync(activate=True).events == 0


def test_a_session_that_hermes_has_ended_is_not_reopened(es, old, sync):
    old.session("s1")
    old.end_session("s1", "session_reset", "2027-01-03 23:30", by_watcher=True)
    sync(activate=True)
    receipt = es.queue.send("hi", platform="telegram", chat_id=1)
    answer(es)
    assert receipt.session_id != "s1" and "expired" in es.queue.get(receipt.id).notice


def test_writing_to_a_mirrored_session_takes_that_one_over(es, old, sync):
    key = old.session("s1")
    sync()
    es.queue.send("/status", platform="telegram", chat_id=1)
    assert es.sessions.get(key).mirrored
    assert es.queue.send("hi", platform="telegram", chat_id=1).session_id == "s1"
    old.session("s2", "2027-01-04 00:00")
    assert "served here" in left_out(sync())[f"session {key}"]
    assert (es.sessions.get(key).session_id, es.sessions.get(key).mirrored) == ("s1", False)


def test_a_reply_that_hermes_still_owed_is_held_at_activation(es, old, sync):
    key = old.session("s1")
    for state in ("delivered", "attempting"):
        fields = {"session_key": key, "platform": "telegram", "chat_id": "1", "created_at": epoch("2027-01-03")}
        old.put("delivery_obligations", obligation_id=state, content=state, state=state, **fields)
    assert (sync().held_replies, sync(activate=True).held_replies, sync(activate=True).held_replies) == (0, 1, 0)
    assert [(delivery.text, delivery.status) for delivery in es.deliveries.list()] == [("attempting", "held")]


def test_what_was_forgotten_is_not_imported_again(es, old, sync):
    key = old.session("s1")
    old.job()
    old.run(1)
    sync()
    es.jobs.remove("digest")

    def forget(tx):
        tx.append(sessions.SESSIONS, sessions.find(tx, key).id, SessionForgotten())
        tx.append(schedule.JOBS, schedule.by_id(tx, "digest").id, JobForgotten())

    es.wiring.store.execute(forget, "test")
    old.run(2, output="more")
    assert sync(activate=True).events == 0
    old.session("s2", "2027-01-04 00:00")
    sync()
    assert [row.session_id for row in es.sessions.boundaries(key)] == ["s2"]


ODD = st.sampled_from(
    ["\ud800", "\0", "../x", "x" * 5000, "", "0001-01-01", "9999-12-31T23:59", -1, 10**18, 1e300, [1], {}]
)
FIELDS = st.sampled_from(
    [
        *(("job", name) for name in ("id", "name", "prompt", "script", "skills", "repeat", "deliver", "paused_reason")),
        *(("run", name) for name in ("id", "job", "status", "claimed_at", "finished_at", "progress_at", "error")),
        *(("session", name) for name in ("session_key", "session_id", "updated_at", "origin", "resume_reason")),
        *(("sessions", name) for name in ("id", "session_key", "started_at", "end_reason", "origin_json")),
        *(("gateway", name) for name in ("default_reset_policy", "reset_by_type", "timezone")),
    ]
)


def test_no_odd_value_stops_an_import_or_makes_the_next_one_add_anything(sync, home, tmp_path):
    homes = (HermesHome(tmp_path / str(number)) for number in range(10**6))

    @settings(max_examples=150)
    @given(FIELDS, ODD)
    def check(field, value):
        (where, name), old = field, next(homes)
        own = old.path.name
        (home / "config.toml").write_text("")  # or only the first home's settings would be written
        stored = value if isinstance(value, int | float) or value == ascii(value)[1:-1] else ascii(value)
        old.job(own, enabled=False)
        old.run(1, job=own)
        key = old.session(own, chat=own)
        if where == "job":
            old.write("cron/jobs.json", [{**old.jobs[own], name: value}])
        elif where == "run":
            old.run(2, **{"job": own, name: str(stored) if name == "job" else stored})
        elif where == "session":
            times = dict.fromkeys(("created_at", "updated_at"), "2027-01-01T10:00:00")
            entry = {"session_id": own, "origin": {"platform": "irc", "chat_id": own}, **times, name: value}
            old.write("sessions/sessions.json", {f"agent:main:irc:dm:{entry.get('session_key', own)}": entry})
        elif where == "sessions":
            old.put("sessions", **{"id": "x", "source": "irc", "session_key": key + "x", "started_at": 1, name: stored})
        else:
            old.write("gateway.json", {name: {value: value} if isinstance(value, str) else value})
        sync(activate=True, source=old).model_dump_json()
        assert sync(activate=True, source=old).events == 0

    check()


def test_a_file_name_that_is_not_text_is_listed(old, sync):
    old.job(script="a.sh")
    for name in ("scripts/a.sh", "scripts/\udcff.sh", "cron/output/\udcff/2027-01-01_08-00-05.md"):
        old.write(name, "true")
    report = sync()
    assert (report.files, len(json.loads(report.model_dump_json())["not_carried_over"])) == (1, 2)
