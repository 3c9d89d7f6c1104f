"""Views are a pure function of the log: live, rebuilt and in the past."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import given, settings

from hermes_es import Invalid, NotFound
from hermes_es.api import Connection
from hermes_es.api.wiring import open_home
from hermes_es.domain.job import JobErrored
from hermes_es.store import rebuild, refold, schema, tables
from hermes_es.store.layout import TABLES
from projections import recovery, schedule, sessions
from tests.support.clock import ManualClock
from tests.support.histories import all_rows, histories, play
from tests.support.programs import configure

pytestmark = pytest.mark.both_databases


@pytest.fixture
def fresh(tmp_path, database, request):
    @contextmanager
    def fresh():
        home, clock = Path(mkdtemp(dir=tmp_path)), ManualClock()
        configure(home, 'timezone = "UTC"\nsession_reset.mode = "idle"\nsession_reset.idle_minutes = 30')
        if database == "postgres":
            configure(home, f'store = "{request.getfixturevalue("postgres_cluster").new_database()}"')
        with Connection(open_home(home, clock=clock), "test") as es:
            yield es, clock

    return fresh


def drop_views(es):
    with es.wiring.store.maintenance() as sql:
        for table in TABLES:
            sql.run(f"DROP TABLE {table}")


@settings(max_examples=12)
@given(history=histories)
def test_dropping_all_views_and_rebuilding_gives_the_same_rows(fresh, monkeypatch, history):
    monkeypatch.setattr(rebuild, "BATCH", 17)
    monkeypatch.setattr(tables, "_MOST_ROWS", 4)  # rows are read back while the batch before is being stored
    with fresh() as (es, clock):
        list(play(es, clock, history))
        live = all_rows(es)
        drop_views(es)
        es.events.rebuild()
        assert all_rows(es) == live


@settings(max_examples=8)
@given(history=histories)
def test_writers_that_take_turns_never_decide_on_a_stale_row(fresh, history):
    with fresh() as (es, clock), Connection(open_home(es.wiring.home, clock=clock), "other") as other:
        for _ in zip(play(es, clock, history), play(other, clock, history[::-1]), strict=True):
            pass
        live = all_rows(es)
        es.events.rebuild()
        assert all_rows(es) == live


@settings(max_examples=6)
@given(history=histories)
def test_every_view_at_every_position_is_what_was_live_then(fresh, history):
    with fresh() as (es, clock):
        live = {0: all_rows(es)}
        es.wiring.store.listeners.append(lambda records: live.update({records[-1].position: all_rows(es)}))
        list(play(es, clock, history))
        es.wiring.store.listeners.clear()
        for position in range(max(live) + 1):
            assert all_rows(es, position) == live[max(known for known in live if known <= position)]


@settings(max_examples=4)
@given(history=histories)
def test_pages_and_lookups_in_the_past_are_what_they_were_live(fresh, history):
    def answers(at=None):
        with es.wiring.store.read() as db:
            known = list(db.at(at).select(sessions.SESSIONS)), list(db.at(at).select(schedule.JOBS))
            return [
                *(sessions.sessions(db.at(at), before, 1) for before in (None, *(row.opened for row in known[0]))),
                *(schedule.jobs(db.at(at), after=after, limit=1) for after in (0, *(row.opened for row in known[1]))),
                *(sessions.by_key(db.at(at), row.key) for row in known[0]),
                *(schedule.by_id(db.at(at), row.ref) for row in known[1]),
                recovery.marked(db.at(at)),
                recovery.marked(db.at(at), limit=1),
                recovery.suspended(db.at(at)),
            ]

    with fresh() as (es, clock):
        live = {}
        es.wiring.store.listeners.append(lambda records: live.update({records[-1].position: answers()}))
        list(play(es, clock, history))
        es.wiring.store.listeners.clear()
        assert {position: answers(position) for position in live} == live


def test_a_page_of_the_past_reaches_beyond_rows_that_do_not_belong_and_refolds_no_further(es, monkeypatch):
    names = [es.jobs.add(f"job{number}", schedule="manual").id for number in range(40)]
    for name in names[:5]:
        es.jobs.remove(name)
    then = es.events.head()
    for name in names[5:]:
        es.jobs.pause(name)
    refolded, rows_at = [], refold.rows_at
    monkeypatch.setattr(refold, "rows_at", lambda *args: refolded.extend(args[2]) or rows_at(*args))
    assert [(job.id, job.state) for job in es.jobs.list(limit=2, at=then)] == [
        (name, "scheduled") for name in names[5:7]
    ]
    assert es.jobs.get("job39", at=then).state == "scheduled"
    assert len(refolded) == 4


def test_a_row_that_stayed_open_for_long_is_found_in_the_past(es):
    es.jobs.add("slow", schedule="manual")
    slow = es.runs.start(es.runs.claim("slow").id)
    for _ in range(refold.LONG_SPAN + 50):
        es.runs.progress(slow.id)
    middle = es.events.head()
    es.runs.complete(slow.id)
    for position, status in ((slow.position, "claimed"), (slow.position + 1, "running"), (middle, "running")):
        assert [run.status for run in es.runs.list(at=position)] == [status]
        assert es.runs.get(slow.id, at=position).status == status
    with pytest.raises(NotFound):
        es.runs.get(slow.id, at=slow.position - 1)


def test_the_past_is_named_by_position_or_by_time_as_people_type_it(es, clock):
    for hour in ("01:00", "03:00", "05:00"):
        clock.run_until(f"2027-01-04 {hour}")
        es.jobs.add(hour, schedule="manual")
    clock.run_until("2027-01-04 06:00")
    points = {"2": 2, 1200: 3, 0: 0, "2h ago": 2, "03:00": 2, "2027-01-04 02:59": 1, "yesterday": 0, "now": 3}
    points |= {"2027-01-04T04:00+01:00": 2, datetime(2027, 1, 4, 1, tzinfo=UTC): 1}
    assert {point: len(es.jobs.list(at=point)) for point in points} == points
    for point in (-1, "soon", "25:00"):
        with pytest.raises(Invalid):
            es.jobs.list(at=point)
    for point, why in {"23:59": "has yet to come", "0500": "from 1 to 3", "2h": "'2h ago'"}.items():
        with pytest.raises(Invalid, match=why):
            es.jobs.list(at=point)


def test_views_that_are_missing_or_of_another_shape_rebuild_themselves(connect):
    es = connect()
    es.jobs.add("kept", schedule="manual")
    drop_views(es)
    assert [job.id for job in connect().jobs.list()] == ["kept"]
    with es.wiring.store.maintenance() as sql:
        sql.run("DELETE FROM jobs")
        schema.put_meta(sql, "views", "0.older")
    assert [job.id for job in connect().jobs.list()] == ["kept"]


def test_a_rebuild_that_was_cut_short_goes_on_and_meanwhile_the_old_views_serve(es, monkeypatch):
    monkeypatch.setattr(rebuild, "BATCH", 2)
    for number in range(7):
        es.jobs.add(f"job{number}", schedule="manual")

    def cut(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        es.events.rebuild(cut)
    es.jobs.remove("job0")
    live, steps = all_rows(es), []
    es.events.rebuild(lambda done, total: steps.append(done))
    assert (steps, all_rows(es)) == ([4, 6, 8], live)


def test_rebuilds_beside_a_writer_and_a_reader_lose_nothing(connect, monkeypatch):
    monkeypatch.setattr(rebuild, "BATCH", 20)
    es, others = connect(), [connect(), connect()]
    es.jobs.add("job", schedule="manual")
    stop, rebuilt = threading.Event(), []

    def keep_rebuilding(other):
        while not stop.is_set():
            rebuilt.append(other.events.rebuild())

    threads = [threading.Thread(target=keep_rebuilding, args=(other,)) for other in others]
    for thread in threads:
        thread.start()
    try:
        count = 0
        while count < 30 or (len(rebuilt) < 4 and all(thread.is_alive() for thread in threads)):
            with es.runs.track("job"):
                count += 1
            assert len(es.runs.list(status="completed")) == count
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert len(rebuilt) >= 4
    assert [run.status for run in es.runs.list()] == ["completed"] * count


def test_a_query_with_alternatives_finds_no_row_from_the_future(es):
    es.jobs.add("early", schedule="every 1h", command="true")
    position = es.events.head()
    es.jobs.add("later", schedule="every 1h", command="true")
    es.wiring.store.execute(
        lambda tx: tx.append(schedule.JOBS, schedule.find(tx, "later").id, JobErrored(error="no time")), "test"
    )
    assert any("later" in problem for problem in es.recovery.health().problems)
    assert not any("later" in problem for problem in es.recovery.health(at=position).problems)


def test_a_job_is_found_in_the_past_by_the_name_that_it_had_then(es):
    es.jobs.add("first", name="alpha", schedule="manual")
    es.jobs.add("second", name="beta", schedule="manual")
    position = es.events.head()
    es.jobs.edit("first", name="gamma")
    es.jobs.edit("second", name="alpha")
    assert [es.jobs.get(name, at=position).id for name in ("alpha", "beta")] == ["first", "second"]
    with pytest.raises(NotFound):
        es.jobs.get("gamma", at=position)
