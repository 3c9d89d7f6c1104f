"""A few cycles of the soak that kills a real service."""

from benchmarks import kill_soak


def test_a_few_real_kills_lose_and_repeat_nothing(tmp_path):
    report = kill_soak.soak(tmp_path, cycles=4, seed=0)
    assert report["violations"] == []
    assert report["messages"] and report["runs"]


def test_the_soak_notices_work_that_was_done_twice_or_never_recorded(es, home):
    es.jobs.add("quick", schedule="every 1s", command="true")
    with es.runs.track("quick") as run:
        (home / "effects").write_text(f"{run.id} quick 09:00\n" * 2 + "stranger quick 09:01\n")
    assert list(kill_soak.check_runs(es, home)) == [
        f"run {run.id} did its work 2 times",
        "run stranger did its work, and is not in the ledger",
        "slot 09:00 of quick ran 2 times",
    ]
