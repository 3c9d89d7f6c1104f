"""What only PostgreSQL has: locks on tables, and a planner that goes by statistics."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hermes_es.commands import runs
from hermes_es.store import rebuild
from projections.schedule import find
from tests.support.programs import wait_for


@pytest.fixture
def database():
    return "postgres"


def waited_long(database):
    """Whether some request for a table's lock has waited for longer than readers are ever held up."""
    with database.connect() as connection:
        waiting = "SELECT 1 FROM pg_locks WHERE relation = 'runs'::regclass AND waitstart < now() - interval '0.3 s'"
        return connection.execute(waiting).fetchall()


def test_a_rebuild_waits_for_a_vacuum_to_give_way(es):
    es.jobs.add("job", schedule="every 1h", command="true")
    database = es.wiring.store.database
    with ThreadPoolExecutor(1) as thread:
        with database.connect() as vacuum, vacuum.transaction():
            vacuum.execute("LOCK runs IN SHARE UPDATE EXCLUSIVE MODE")
            rebuilding = thread.submit(es.events.rebuild)
            wait_for(lambda: rebuilding.done() or waited_long(database))
        assert rebuilding.result() == 1


def test_an_erasure_takes_no_table_from_under_a_rebuild_that_is_reading(connect, monkeypatch):
    es, other = connect(), connect()
    for number in range(6):
        es.jobs.add(f"job{number}", schedule="every 1h", command="true")
        es.jobs.pause(f"job{number}")
    monkeypatch.setattr(rebuild, "BATCH", 3)
    with pytest.raises(ZeroDivisionError):
        es.events.rebuild(lambda *_: 1 / 0)
    fold, erasures = rebuild._fold, []

    def erase_first(sql, *rest):
        if not erasures:
            erasures.append(thread.submit(other.history.forget, job="job5"))
            asked = "SELECT 1 FROM pg_locks WHERE relation = 'meta'::regclass AND NOT granted"
            wait_for(lambda: erasures[0].done() or sql.run(asked))
        fold(sql, *rest)

    monkeypatch.setattr(rebuild, "_fold", erase_first)
    with ThreadPoolExecutor(1) as thread:
        es.events.rebuild()
    assert erasures[0].result().texts
    assert es.events.verify().findings == []


def test_one_job_with_nearly_all_runs_does_not_make_the_planner_scan_them_for_another(es):
    for job in ("busy", "idle"):
        es.jobs.add(job, schedule="manual")
    es.wiring.store.execute(lambda tx: [runs.claim(tx, find(tx, "busy"), None, "worker") for _ in range(3000)], "test")
    with es.wiring.store.maintenance() as sql:
        sql.run("ANALYZE runs")
        latest = "SELECT id FROM runs WHERE job = jobs.id ORDER BY opened DESC LIMIT 1"
        plan = str(sql.run(f"EXPLAIN SELECT ({latest}) FROM jobs"))
    assert "Index Cond: (job = jobs.id)" in plan
