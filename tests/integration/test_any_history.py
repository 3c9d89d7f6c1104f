"""Whatever has happened, it can be explained, replayed, restored and erased."""

from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given, settings

from hermes_es.api import Connection
from hermes_es.api.upkeep import restore, verify_home
from hermes_es.api.wiring import open_home
from tests.support.clock import ManualClock
from tests.support.histories import histories, play
from tests.support.past import rows


def explain_everything(es):
    runs, sessions = es.runs.list(), es.sessions.list()
    messages = [message.id for session in sessions for message in es.queue.messages(session.key)]
    for ref in [*(job.id for job in es.jobs.list(removed=True)), *(s.key for s in sessions), *messages]:
        assert es.history.why(ref).steps
    for run in runs:
        assert run.position in [step.position for step in es.history.why(run.id).steps]
        assert not run.scheduled_for or "did run" in es.history.why(run.job_id, slot=run.scheduled_for).answer
    ran = {(run.job_id, run.scheduled_for) for run in runs}
    for skip in es.jobs.skips():
        for slot in (skip.first, skip.last):
            assert (skip.job_id, slot) in ran or "skipped because" in es.history.why(skip.job_id, slot=slot).answer


@settings(max_examples=15)
@given(history=histories)
def test_any_history_is_explained_replayed_restored_and_erased(history):
    clock = ManualClock()
    with TemporaryDirectory() as folder, Connection(open_home(Path(folder, "home"), clock=clock), "test") as es:
        list(play(es, clock, history))
        explain_everything(es)
        unchanged = {"liveness.floor_seconds": 7200, "session_reset.mode": "none", "recovery.max_restarts": 3}
        assert es.history.whatif(unchanged).divergences == []
        clock.advance("10m")
        restore(es.history.backup(Path(folder, "backup")).path, Path(folder, "new"), clock=clock)
        assert verify_home(Path(folder, "new")).findings == []
        erasures = [{"before": "now"}, {"job": "job0"}, *({"session": s.key} for s in es.sessions.list())]
        for erasure in erasures:
            es.history.forget(**erasure)
            assert es.events.verify().findings == []
        erased = rows(es)
        es.events.rebuild()
        assert rows(es) == erased
        assert es.history.diff(0).changes
