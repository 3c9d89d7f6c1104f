"""What becomes of a fire."""

import pytest

from hermes_es.commands import chronos
from projections import schedule
from tests.support.clock import at

pytestmark = pytest.mark.both_databases
NINE = "2027-01-04 09:00"


@pytest.fixture
def fire(es):
    es.jobs.add("job", schedule="0 9 * * *", command="true")

    def fire(time, busy=False, room=True):
        def take(tx):
            job, node = schedule.by_id(tx, "job"), es.wiring.node.ensure(tx)
            return chronos.take_fire(tx, job, time and at(time), node, busy=busy, room=room).status

        return es.wiring.store.execute(take, "chronos")

    return fire


def test_a_slot_runs_once_and_never_ahead_of_its_time(es, clock, fire):
    clock.run_until("2027-01-04 08:59:59.999")
    assert [fire(NINE), fire(None)] == ["early", "stale"]
    clock.run_until(NINE)
    assert [fire(NINE), fire(NINE), fire(None)] == ["accepted", "duplicate", "stale"]
    clock.run_until("2027-01-05 09:00")
    assert [fire(NINE), fire("2027-01-05 08:00")] == ["duplicate", "stale"]
    assert len(es.runs.list()) == 1
    assert fire("2027-01-05T10:00+01:00") == "accepted"


def test_a_fire_for_the_schedule_before_an_edit_runs_nothing(es, clock, fire):
    es.jobs.edit("job", schedule="0 10 * * *")
    clock.run_until("2027-01-04 10:00")
    assert (fire(NINE), es.runs.list()) == ("stale", [])


def test_a_global_pause_blocks_a_fire_and_the_slot_is_accounted_for(es, clock, fire):
    clock.run_until("2027-01-04 08:55")
    es.jobs.pause_all()
    clock.run_until(NINE)
    assert fire(NINE) == "paused"
    es.jobs.resume_all()
    assert (fire(NINE), es.runs.list()) == ("stale", [])
    assert [(skip.reason, skip.count) for skip in es.jobs.skips()] == [("paused", 1)]


def test_a_fire_that_is_days_late_follows_the_catch_up_policy(es, clock, fire):
    clock.run_until("2027-01-07 09:30")
    assert [fire(NINE), fire(NINE)] == ["accepted", "stale"]
    assert [run.scheduled_for.day for run in es.runs.list()] == [7]
    assert [(skip.reason, skip.count) for skip in es.jobs.skips()] == [("missed", 3)]


def test_a_slot_waits_for_room_but_not_for_its_own_last_run(es, clock, fire):
    clock.run_until(NINE)
    assert [fire(NINE, room=False), fire(NINE, busy=True)] == ["no_room", "skipped"]
    assert [skip.reason for skip in es.jobs.skips()] == ["overlap"]


def test_work_that_no_slot_brings_has_a_wake_up(es, clock, fire):
    def wake_at(leaving):
        with es.wiring.store.read() as db:
            return chronos.wake_at(db, leaving=leaving)

    assert wake_at(True) is None
    es.runs.claim("job", remote=True)
    assert wake_at(False) == at("2027-01-04 02:00:01")
    es.queue.send("hello")
    assert (wake_at(False), wake_at(True)) == (at("2027-01-04 02:00:01"), at("2027-01-04 00:01"))
