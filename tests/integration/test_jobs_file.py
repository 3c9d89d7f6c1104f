"""`jobs.json` in both shapes, as programs write it and as people save it."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_es.api import Connection
from hermes_es.api.wiring import open_home
from hermes_es.domain.errors import Invalid, TooLarge
from hermes_es.domain.jobspec import JobSpec
from hermes_es.domain.times import instant
from tests.support.clock import at

TYPED = {
    "id": "Morning-Post",
    "schedule": "0 8 * * *",
    "description": "Früh um acht: 新闻",
    "skill": "news",
    "deliver_to": {"platform": "telegram", "chat_id": "-10042"},
}
STORED = {
    "id": "0123456789ab",
    "name": "Look at the queue.\nThen report",
    "prompt": "Look at the queue.\nThen report.",
    "skills": ["a", "b"],
    "skill": "a",
    "model": None,
    "provider": "some-provider",
    "schedule": {"kind": "interval", "minutes": 120, "display": "every 120m"},
    "repeat": {"times": 5, "completed": 2},
    "enabled": True,
    "state": "scheduled",
    "created_at": "2027-01-01T10:17:38.807712+01:00",
    "next_run_at": "2027-01-04T02:17:00+01:00",
    "deliver": "origin,telegram:-10042:7",
    "origin": {"platform": "discord", "chat_id": "55", "chat_name": "team", "thread_id": None},
    "fire_claim": None,
}


@pytest.fixture
def load(es, tmp_path):
    def load(document, into=es):
        data = document if isinstance(document, bytes) else json.dumps(document).encode()
        (tmp_path / "jobs.json").write_bytes(data)
        return {what: count for what, count in into.jobs.load(tmp_path / "jobs.json").items() if count}

    return load


TEXT = json.dumps({"jobs": [TYPED]}, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "document",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        [TYPED],
        {"jobs": {"Morning-Post": {key: value for key, value in TYPED.items() if key != "id"}}},
        [{**TYPED, "deliver_to": {"platform": "telegram", "chat_id": -10042}, "comment": "mine", "enabled": "true"}],
        [{**TYPED, "deliver_to": "telegram:-10042", "schedule": " 0  8 * * * ", "repeat": "0", "workdir": None}],
    ],
)
def test_the_typed_shape_is_read_however_it_was_saved(es, load, document):
    assert load(document) == {"created": 1}
    (job,) = es.jobs.list()
    assert (job.id, job.name, job.prompt) == ("Morning-Post", "Morning-Post", "Früh um acht: 新闻")
    assert (job.skills, job.deliver, instant(job.next_run_at)) == (
        ("news",),
        ("telegram:-10042",),
        at("2027-01-04 08:00"),
    )


@pytest.mark.both_databases
def test_hermess_shape_keeps_its_progress_phase_and_origin(es, load):
    load({"jobs": [STORED]})
    job = es.jobs.get("look at the queue. then report")
    assert (job.skills, job.fired, job.repeat, str(job.origin)) == (("a", "b"), 2, 5, "discord:55")
    assert [f"{time:%H:%M}" for time in es.jobs.upcoming(job.id)] == ["01:17", "03:17", "05:17"]


@pytest.mark.parametrize(
    ("changes", "state", "next_run"),
    [
        ({"enabled": False, "state": "paused"}, "paused", "2027-01-04 01:17"),
        ({"repeat": 3}, "scheduled", "2027-01-04 01:17"),
        ({"repeat": {"times": 2, "completed": 2}}, "completed", None),
        ({"state": "completed", "enabled": False}, "completed", None),
        ({"state": "completed", "enabled": False, "repeat": None}, "paused", "2027-01-04 01:17"),
        (
            {"schedule": {"kind": "cron", "expr": "0 9 * * * 30"}, "next_run_at": "?"},
            "scheduled",
            "2027-01-04 09:00:30",
        ),
        ({"schedule": {"kind": "once", "run_at": "2026-12-01T09:00Z"}}, "completed", None),
        (
            {"schedule": {"kind": "once", "run_at": "2026-12-01T09:00Z"}, "repeat": 1, "next_run_at": None},
            "scheduled",
            "2026-12-01 09:00",
        ),
    ],
)
def test_a_stored_job_goes_on_from_where_hermes_left_it(es, load, changes, state, next_run):
    load([{**STORED, **changes}])
    (job,) = es.jobs.list()
    assert (job.state, job.next_run_at and instant(job.next_run_at)) == (state, next_run and at(next_run))


@pytest.mark.both_databases
def test_loading_again_writes_nothing_and_undoes_no_pause_edit_or_removal(es, load, clock):
    jobs = [TYPED, STORED, {"schedule": "in 1h", "command": "true"}, {**TYPED, "id": "gone"}]
    load(jobs)
    es.jobs.pause(TYPED["id"])
    es.jobs.edit(STORED["id"], prompt="mine")
    es.jobs.remove("gone")
    clock.advance("1d")
    before = es.events.list()
    assert load(jobs) == {"unchanged": 4}
    assert es.events.list() == before
    assert load([{**TYPED, "description": "new"}]) == {"updated": 1}
    assert es.jobs.get(TYPED["id"]).state == "paused"


def test_a_file_can_undo_its_own_pause(es, load):
    for enabled, state in [(False, "paused"), (True, "scheduled")]:
        load([{**TYPED, "enabled": enabled}])
        assert es.jobs.get(TYPED["id"]).state == state


def test_an_interval_edited_by_hand_wins_over_its_stale_display(es, load):
    load([STORED])
    load([{**STORED, "schedule": {**STORED["schedule"], "minutes": 5}}])
    assert es.jobs.get(STORED["id"]).schedule == "every 5m"


def test_export_then_import_gives_the_same_jobs(es, load, clock, tmp_path):
    load([TYPED, STORED, {**STORED, "id": "six", "schedule": {"kind": "cron", "expr": "0 9 * * * 30"}}])
    policy = {"catch_up": "all", "overlap": "queue", "retries": 2, "retry_delay": 5, "idle_timeout": 0, "repeat": 9}
    es.jobs.add("all", schedule="every monday 9am", tz="Asia/Tokyo", command="a, b", max_runtime=1.5, **policy)
    es.jobs.add(schedule="every 90s", script="x.py", no_agent=True, workdir="/", failure_deliver="local", model="m")
    es.jobs.add("done", schedule="in 5s", prompt=" spaces ", context_from="all")
    es.jobs.add("later", schedule="in 30m", prompt="p")
    es.jobs.add("asked", schedule="manual")
    es.jobs.pause("all", "for now")
    clock.advance("5s")
    es.runs.claim_due()
    exported = es.jobs.export()
    assert load(exported) == {"unchanged": 8}
    assert es.jobs.export() == exported
    with Connection(open_home(tmp_path / "other", clock=clock), "test") as other:
        assert load(exported, other) == {"created": 8}
        own = {"created_at": None, "paused_at": None}
        assert [job | own for job in other.jobs.export()["jobs"]] == [job | own for job in exported["jobs"]]


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"schedule": "0 0 30 2 *"}, "schedule: .*never comes"),
        ({"schedule": "0 0 9 * * *"}, "schedule: .*ambiguous"),
        ({"schedule": None}, "schedule: Field required"),
        ({"schedule": {"kind": "cron"}}, "schedule.expr: it is missing"),
        ({"schedule": {"kind": "interval", "minutes": 1e30}}, "schedule: "),
        ({"descripton": "x"}, "descripton: unknown key; did you mean description"),
        ({"deliver_to": {"chat_id": "1"}}, "deliver_to: "),
        ({"deliver_to": {"platform": "telegram", "chat_id": 1e12}}, "deliver_to: "),
        *(({key: "\ud83d"}, f"{key}.*unicode") for key in ("schedule", "prompt", "tz", "provider", "paused_reason")),
        ({"repeat": "often"}, "repeat: "),
        ({"enabled": "perhaps"}, "enabled: "),
        ({"timezone": "Mars"}, ".*unknown time zone"),
        ({"command": "true"}, "a job with a command cannot also"),
    ],
)
def test_one_bad_job_is_named_with_its_field_and_nothing_is_applied(es, load, changes, words):
    with pytest.raises(Invalid, match=f"jobs.json: job 'bad': {words}"):
        load([STORED, {**TYPED, "id": "bad", **changes}, TYPED])
    assert es.events.list() == []


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (b"", "not valid JSON"),
        (TEXT.encode()[:-9], "not valid JSON.*line"),
        ('[{"id": "Früh"}]'.encode("cp1252"), "UTF-8"),
        (b"[" * 100_000, "not valid JSON"),
        (b'[{"id": "a", "schedule": "1h", "schedule": "2h"}]', "job 'a': the key 'schedule' is given twice"),
        ([TYPED, TYPED], "2 jobs have it"),
        ({"job": []}, "must hold"),
        ([TYPED, 7], "job number 2"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_refused_with_the_cause(load, document, words):
    with pytest.raises(Invalid, match=words):
        load(document)


def test_each_limit_is_named_when_it_refuses(connect, load):
    es = connect("limits = {jobs = 2, jobs_file_bytes = 2000, message_bytes = 100}")
    load([TYPED, {**TYPED, "id": "second", "notes": {"schedule": "as it once was"}}], es)
    for document, limit in [
        (b" " * 2001, "jobs_file_bytes"),
        ([{}, {}, {}], "jobs"),
        ([STORED], "jobs"),
        ([{**TYPED, "description": "x" * 101}], "message_bytes"),
    ]:
        with pytest.raises(TooLarge, match=rf"\(limits.{limit}\)"):
            load(document, es)
    assert len(es.jobs.list()) == 2


KEYS = sorted({*TYPED, *STORED, *JobSpec.model_fields, "paused_reason", "job_id", "enabled_toolsets"})
INNER_KEYS = ["kind", "expr", "minutes", "run_at", "display", "times", "completed", "platform", "chat_id", "thread_id"]
ODD = ["", "\0", "\ud800", "once", "cron", "interval", "completed", "* * * * *", "9998-12-31", "nan", 10**30, -1, 1e308]
VALUES = st.recursive(
    st.sampled_from(ODD) | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER_KEYS), inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged_jobs(draw):
    job = json.loads(json.dumps(draw(st.sampled_from([TYPED, STORED]))))
    for _ in range(draw(st.integers(1, 2))):
        inner = job.get(key := draw(st.sampled_from(KEYS) | st.sampled_from(["schedule", "repeat", "origin"])))
        if isinstance(inner, dict) and draw(st.booleans()):
            inner[draw(st.sampled_from(INNER_KEYS))] = draw(VALUES)
        else:
            job[key] = draw(VALUES)
    return job


@settings(max_examples=600)
@given(job=damaged_jobs())
def test_any_job_is_stored_so_that_it_can_be_read_back_or_is_refused_as_invalid(es, load, job):
    with suppress(Invalid):
        load([job])
        for stored in es.jobs.export()["jobs"]:
            es.jobs.upcoming(stored["id"])
            es.jobs.remove(stored["id"])


def test_a_slot_that_was_due_in_another_zone_is_still_accounted_for(es, load, clock, caplog):
    clock.set("2027-01-04 12:00")
    daily = {"schedule": {"kind": "cron", "expr": "0 8 * * *"}, "next_run_at": "2027-01-03T08:00:00+01:00"}
    load([{"id": id, "command": "true", **daily} for id in "ab"])
    assert "read in UTC; so are those of 1 more" in caplog.text
    (run,), (skip,) = es.runs.claim_due("a"), es.jobs.skips("a")
    assert (f"{skip.first:%d %H:%M}", f"{run.scheduled_for:%d %H:%M}") == ("03 08:00", "04 08:00")
