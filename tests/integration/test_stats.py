import pytest

from hermes_es.history import stats


@pytest.mark.both_databases
def test_a_job_is_summed_up_from_its_runs_and_skips(es, clock, monkeypatch):
    monkeypatch.setattr(stats, "_PAGE", 3)
    es.jobs.add("hourly", schedule="0 * * * *", command="true")
    es.jobs.add("unused", schedule="manual")
    for hour in range(1, 11):
        clock.run_until(f"2027-01-04 {hour:02}:00:{hour:02}")
        run = es.runs.start(es.runs.claim_due()[0].id)
        clock.advance(f"{hour}m")
        es.runs.fail(run.id) if hour in (2, 3) else es.runs.complete(run.id, input_tokens=10, output_tokens=1)
    clock.run_until("2027-01-04 13:00")
    es.runs.claim_due()
    hourly, unused = es.history.stats()
    assert (hourly.runs, hourly.completed, hourly.failed, hourly.skipped, hourly.success_rate) == (11, 8, 2, 2, 0.8)
    assert (hourly.duration.p50, hourly.duration.p95, hourly.lateness.p50, hourly.lateness.max) == (300, 600, 5, 10)
    assert (hourly.input_tokens, hourly.output_tokens) == (80, 8)
    assert (unused.runs, unused.success_rate, unused.duration) == (0, None, None)
    assert [(row.runs, row.success_rate) for row in es.history.stats("hourly", since="09:00")] == [(3, 1)]
    assert [(row.runs, row.success_rate) for row in es.history.stats("hourly", at="03:01")] == [(3, 0.5)]


def test_since_counts_only_the_later_slots_of_a_long_skip(es, clock):
    es.jobs.add("hourly", schedule="0 * * * *", command="true")
    clock.run_until("2027-01-04 12:00")
    es.runs.claim_due()
    es.jobs.edit("hourly", schedule="every 1m")
    skipped = [es.history.stats(since=since)[0].skipped for since in ("00:00", "01:00", "09:00", "09:01", "11:01")]
    assert skipped == [11, 11, 3, 2, 0]
