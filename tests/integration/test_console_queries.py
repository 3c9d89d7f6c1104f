"""What the console asks the store: lanes, trouble and pages of rows, now and in the past."""

from collections import Counter
from datetime import timedelta

import pytest

from hermes_es.api.calls import BlockingDoor, TransactionDoor
from hermes_es.api.connection import Api
from hermes_es.api.console import Console
from hermes_es.domain.errors import Invalid
from hermes_es.domain.job import JobCreated
from hermes_es.domain.jobspec import Task
from hermes_es.domain.run import RunClaimed, RunCompleted, RunStarted
from hermes_es.domain.times import DAY, HOUR, MINUTE, SECOND, utc
from hermes_es.history.timeline import CELLS, MOST_BARS
from projections import schedule
from projections.ledger import RUNS

pytestmark = pytest.mark.both_databases


@pytest.fixture
def console(es):
    es.jobs.add("digest", schedule="manual", command="true")
    return Console(es.wiring, BlockingDoor(es.wiring, "test"))


@pytest.fixture
def wait(clock):
    return lambda length: clock.run_until(clock.at + length)


def lanes(console, start, end, *args, **options):
    return console.timeline(utc(start).isoformat(), utc(end).isoformat(), *args, **options)


def begin(es, job="digest"):
    return es.runs.start(es.runs.claim(job).id).id


def at_once(es, calls):
    es.wiring.store.execute(lambda tx: calls(Api(es.wiring, TransactionDoor(es.wiring, tx))), "test")


def test_work_that_spans_the_whole_range_is_in_it(es, console, clock, wait):
    start = clock.at
    es.runs.complete(begin(es))
    run = begin(es)
    es.queue.send("hello", chat_id="long")
    turn = es.turns.next().id
    es.queue.send("hello", chat_id="short")
    es.turns.complete(es.turns.next().id, "done")
    wait(HOUR)
    for end in (None, utc(start + HOUR)):
        found = lanes(console, start + 10 * MINUTE, start + 10 * MINUTE + SECOND)
        assert [(bar.id, bar.end) for lane in (*found.jobs, *found.sessions) for bar in lane.bars] == [
            (run, end),
            (turn, end),
        ]
        assert len(found.sessions) == 1
        es.runs.complete(run)
        es.turns.complete(turn, "done")


def test_the_past_does_not_know_how_a_run_ended(es, console, clock, wait):
    start, run = clock.at, begin(es)
    wait(MINUTE)
    es.runs.progress(run)
    then = es.events.head()
    wait(MINUTE)
    es.runs.progress(run)
    es.runs.fail(run, "broken")
    es.runs.complete(begin(es))
    [bar] = lanes(console, start, start + 5 * MINUTE, at=then).jobs[0].bars
    assert (bar.status, bar.reason, bar.end, bar.stamps) == ("running", None, None, [utc(start + MINUTE)])
    assert [bar.status for bar in lanes(console, start, start + 5 * MINUTE).jobs[0].bars] == ["failed", "completed"]


def test_a_dense_lane_is_counted_and_loses_no_failure(es, console, clock, wait):
    start = clock.at
    for _ in range(3):
        at_once(es, lambda api: [api.runs.complete(begin(api)) for _ in range(MOST_BARS // 2)])
        wait(HOUR)
    es.runs.fail(begin(es))
    [lane] = lanes(console, start, start + CELLS * HOUR - 1).jobs
    assert not lane.bars
    assert Counter({(cell.index, cell.status): cell.count for cell in lane.cells}) == {
        **{(index, "completed"): MOST_BARS // 2 for index in range(3)},
        (3, "failed"): 1,
    }
    assert len(lanes(console, start + HOUR, start + HOUR + SECOND).jobs[0].bars) == MOST_BARS // 2


def test_thinned_stamps_still_show_a_silence_exactly(es, console, clock, wait):
    start, run = clock.at, begin(es)
    for minute in range(1, 301):
        wait(MINUTE)
        if not 100 < minute < 160:
            es.runs.progress(run)
    es.runs.complete(run)
    silence = [(utc(start + 100 * MINUTE), utc(start + 160 * MINUTE))]
    [wide] = lanes(console, start, start + DAY).jobs[0].bars
    [close] = lanes(console, start + 98 * MINUTE, start + 110 * MINUTE).jobs[0].bars
    assert wide.silences == close.silences == silence
    assert 20 <= len(wide.stamps) <= 60
    assert close.stamps == [utc(start + minute * MINUTE) for minute in (98, 99, 100)]


def test_a_skip_lies_at_its_slots_and_a_reset_at_its_time(es, console, clock, wait):
    start = clock.at
    es.jobs.add("hourly", schedule="every 1h", command="true")
    key = es.queue.send("hello").session_key
    wait(MINUTE)
    es.turns.complete(es.turns.next().id, "done")
    es.sessions.reset(key)
    wait(5 * HOUR)
    es.runs.claim_due("hourly")
    found = lanes(console, start, start + 2 * HOUR)
    [skip], [reset] = found.jobs[1].marks, found.sessions[0].marks
    assert (skip.reason, skip.first, skip.last, skip.count) == ("missed", utc(start + HOUR), utc(start + 4 * HOUR), 4)
    assert reset.first == utc(start + MINUTE)


def test_an_imported_run_lies_at_its_own_time(es, console, clock):
    then = clock.at - 3 * DAY

    def record(tx):
        claim = RunClaimed(job=schedule.find(tx, "digest").id, source="hermes", occurred_at=then)
        tx.append(RUNS, "old", claim, RunStarted(occurred_at=then), RunCompleted(occurred_at=then + MINUTE))

    es.wiring.store.execute(record, "test")
    [bar] = lanes(console, then - HOUR, then + HOUR).jobs[0].bars
    assert (bar.id, bar.end - bar.start) == ("old", timedelta(minutes=1))
    assert not lanes(console, clock.at - HOUR, clock.at + HOUR).jobs[0].bars


def test_pages_hold_every_job_once_and_a_filter_is_plain_text(es, console, clock):
    names = [f"Job{number}" for number in range(30)] + ["100%_'sure'"]
    at_once(es, lambda api: [api.jobs.add(name=name, schedule="manual", command="true") for name in names])
    then = es.events.head()
    es.jobs.remove("digest")
    pages = [console.jobs("", page) for page in (0, 1)]
    assert [row.job.name for page in pages for row in page.rows] == names
    assert [page.more for page in pages] == [True, False]
    assert [row.job.name for page in (0, 1) for row in console.jobs("", page, at=then).rows] == ["digest", *names]
    assert [row.job.name for row in console.jobs("%_'S").rows] == names[-1:]
    assert [lane.name for lane in lanes(console, clock.at, clock.at + 1, "job29").jobs] == ["Job29"]
    with pytest.raises(Invalid, match="must end after"):
        lanes(console, clock.at, clock.at)


def test_jobs_in_the_past_are_found_by_what_they_were_then(es, console, clock, wait):
    for id in ("renamed", "back", "erased", "doomed"):
        es.jobs.add(id, name=f"{id} alpha", schedule="manual", command="true")
    es.jobs.remove("back")
    es.jobs.remove("erased")
    wait(HOUR)
    es.runs.complete(begin(es))
    then = es.events.head()
    es.jobs.edit("renamed", name="beta")
    es.jobs.add("back", name="back alpha", schedule="manual", command="true")
    es.history.forget(job="erased")
    es.jobs.remove("doomed")
    alphas = ["renamed", "doomed"]
    for text, ids in {"": ["digest", *alphas], "alpha": alphas, "beta": []}.items():
        assert [row.job.id for row in console.jobs(text, at=then).rows] == ids
        assert [lane.id for lane in lanes(console, clock.at - MINUTE, clock.at, text, at=then).jobs] == ids
    assert [row.job.id for row in console.jobs("alpha").rows] == ["back"]


@pytest.mark.parametrize("id", [".", ".."])
def test_an_id_that_no_url_can_hold_is_refused_but_still_read(es, console, id):
    with pytest.raises(Invalid, match="id: it cannot be"):
        es.jobs.add(id, schedule="manual", command="true")

    def record(tx):
        like = schedule.find(tx, "digest")
        tx.append(schedule.JOBS, "old", JobCreated(schedule=like.schedule, policy=like.policy, task=Task(id=id)))

    es.wiring.store.execute(record, "test")
    assert [row.job.id for row in console.jobs().rows] == ["digest", id]


def test_trouble_counts_runs_by_when_they_ended(es, console, wait):
    es.runs.fail(begin(es), "long ago")
    slow = begin(es)
    wait(2 * DAY)
    then = es.events.head()
    es.runs.fail(slow, "at last")
    assert [run.error for run in console.trouble().failed.rows] == ["at last"]
    assert [run.error for run in console.trouble(at=then).failed.rows] == ["long ago"]
    at_once(es, lambda api: [api.runs.fail(begin(api)) for _ in range(7)])
    failed = console.trouble().failed
    assert (failed.total, len(failed.rows)) == (8, 5)


def test_suspended_sessions_are_found_at_every_position(es, console):
    for _ in range(12):  # so that snapshots fall before, in and after a suspension
        key = es.queue.send("hello").session_key
        es.turns.complete(es.turns.next().id, "done")
        es.sessions.suspend(key)
    totals = [console.trouble(at=at).suspended.total for at in range(es.events.head() + 1)]
    assert totals == [sum(row.suspended for row in es.recovery.list(at=at)) for at in range(len(totals))]
    assert set(totals) == {0, 1}
