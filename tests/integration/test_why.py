import pytest

from hermes_es import NotFound
from hermes_es.store import log
from tests.support.past import SENDS, busy_day, crash, exchange, finished

KEY = "agent:main:cli:dm:1"


def types(explanation):
    return [step.type for step in explanation.steps]


def fire(es):
    (run,) = es.runs.claim_due()
    es.runs.start(run.id)
    return run


@pytest.mark.both_databases
def test_an_unknown_run_is_traced_to_the_death_of_its_owner(connect, clock):
    es = connect(SENDS)
    slow = busy_day(es, clock)
    found = es.history.why(slow[:6])
    assert "is unknown because its owner" in found.answer
    assert "pid 77 is gone" in found.answer
    assert types(found)[:5] == ["run.claimed", "run.started", "run.progressed", "node.lost", "run.unknown"]
    assert "Its alert on telegram is pending" in found.answer
    assert found.steps[4].evidence["evidence"]["owner"] == "dead"
    assert "is running" in es.history.why(slow, at="00:30").answer


def test_a_wedged_run_shows_its_silence_and_its_bound(es, clock):
    es.jobs.add("digest", schedule="manual")
    run = es.runs.claim("digest", remote=True)
    clock.advance("2h5m")
    es.recovery.sweep()
    assert "silent for 2h05m, past the bound of 2h" in es.history.why(run.id).answer
    assert run.id[:8] in es.history.why("digest").answer


@pytest.mark.both_databases
def test_every_slot_of_a_night_has_its_answer(es, clock):
    es.jobs.add("hourly", schedule="0 * * * *", command="true")

    def slot(time):
        return es.history.why("hourly", slot=time).answer

    clock.run_until("2027-01-04 01:00")
    long = fire(es)
    clock.advance("1h")
    assert es.runs.claim_due() == []
    es.runs.complete(long.id)
    es.jobs.pause("hourly", "holiday")
    clock.advance("90m")
    assert "still open: it is paused" in slot("03:00")
    es.jobs.resume("hourly")
    clock.run_until("2027-01-04 06:10")
    assert "no `hermes-es serve` is running" in slot("04:00")
    es.runs.fail(fire(es).id, "disk full")
    es.jobs.edit("hourly", schedule="30 * * * *")
    assert "did run for the slot of 2027-01-04 01:00" in slot("01:00")
    assert f"still going (run {long.id[:8]}" in slot("02:00")
    assert "skipped because it was paused" in slot("03:00")
    assert "holiday" in es.history.why("hourly", slot="03:00").steps[0].text
    assert "no scheduler got to it in time" in slot("05:00")
    assert "disk full" in slot("06:00")
    assert "no slot then" in slot("03:30")
    assert "still to come" in slot("06:30")
    assert "only created at" in slot("yesterday 03:30")


def test_a_minute_names_the_slot_of_an_interval_that_falls_within_it(es, clock):
    clock.advance("17s")
    es.jobs.add("poll", schedule="every 1h", command="true")
    clock.advance("1h")
    fire(es)
    assert "did run for the slot of 2027-01-04 01:00:17" in es.history.why("poll", slot="01:00").answer


def test_a_pause_of_all_jobs_is_the_evidence_for_its_skips(es, clock):
    es.jobs.add("hourly", schedule="0 * * * *", command="true")
    es.jobs.pause_all("upgrade")
    clock.advance("90m")
    es.jobs.resume_all()
    assert types(es.history.why("hourly", slot="01:00")) == ["scheduler.paused", "scheduler.resumed", "job.skipped"]


def test_a_reset_is_explained_under_the_key_and_under_the_old_id(connect, clock):
    es = connect('session_reset = {mode = "idle", idle_minutes = 60}')
    old = exchange(es, "hello").session_id
    clock.advance("3h")
    exchange(es, "again")
    for ref in (KEY, old):
        assert "idle for 3h, and idle_minutes is 60" in es.history.why(ref).answer


@pytest.mark.both_databases
def test_a_suspension_lists_each_restart(es):
    receipt = es.queue.send("poison", platform="cli", chat_id="1")
    for _ in range(3):
        es.turns.next()
        crash(es)
    found = es.history.why(KEY)
    assert "3 restarts in a row" in found.answer
    assert types(found).count("node.lost") == 3
    assert types(es.history.why(receipt.id)).count("turn.started") == 3
    es.queue.send("hello?", platform="cli", chat_id="1")
    assert "3 restarts in a row" in es.history.why(receipt.session_id).answer


def test_an_overwritten_message_leads_to_the_turn_that_answered_it(es):
    first = es.queue.send("one", platform="cli", chat_id="1")
    es.queue.send("two", platform="cli", chat_id="1")
    assert "number 1 in the queue" in es.history.why(first.id).answer
    es.turns.complete(es.turns.next().id, "both")
    found = es.history.why(first.id[:8])
    assert types(found) == ["message.accepted", "message.superseded", "turn.started", "turn.completed"]
    assert "'both'" in found.answer


def test_an_answer_reads_no_more_of_a_long_stream_than_of_a_short_one(es, monkeypatch):
    es.jobs.add("digest", schedule="manual")
    run, read, to_record = es.runs.claim("digest"), [], log.to_record
    monkeypatch.setattr(log, "to_record", lambda *row: read.append(row) or to_record(*row))
    counts = []
    for _ in range(2):
        for _ in range(30):
            es.runs.progress(run.id)
            exchange(es, "more")
            finished(es, "digest")
        read.clear()
        for ref in (run.id, KEY, "digest"):
            es.history.why(ref)
        counts.append(len(read))
    assert counts[0] == counts[1] > 0


def test_an_unknown_id_is_refused(es):
    with pytest.raises(NotFound, match="is no job, session, run"):
        es.history.why("nothing")


def test_an_overlap_names_the_run_that_was_still_going_and_not_a_later_one(es, clock):
    es.jobs.add("hourly", schedule="0 * * * *", command="true")
    clock.run_until("2027-01-04 01:00")
    long = fire(es)
    finished(es, "hourly")
    clock.advance("1h")
    assert es.runs.claim_due() == []
    es.runs.complete(long.id)
    assert f"still going (run {long.id[:8]}" in es.history.why("hourly", slot="02:00").answer


def test_a_job_is_also_known_by_the_stream_that_an_export_names(es):
    es.jobs.add("digest", schedule="manual")
    assert es.history.why(es.history.stats()[0].stream).answer == es.history.why("digest").answer
