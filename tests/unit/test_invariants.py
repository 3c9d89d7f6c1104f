"""The log's invariants on histories that the machines would refuse to write. The simulator's tests plant the rest."""

import pytest

from hermes_es.domain import job, node, run, session
from hermes_es.domain.jobspec import Policy
from hermes_es.domain.liveness import Evidence, Process
from hermes_es.domain.machine import Record
from hermes_es.domain.schedule import read_schedule
from hermes_es.domain.times import MINUTE
from hermes_es.history.invariants import Invariants

NODE = ("n", node.NodeStarted(role="serve", process=Process(pid=1, boot="b")))
JOB = ("j", job.JobCreated(schedule=read_schedule("every 1m", "UTC", 0), policy=Policy(), next_at=MINUTE))
FIRE = ("j", job.JobFired(slot=MINUTE, next_at=2 * MINUTE))
RUN = run.slot_run_id("j", MINUTE)
CLAIM = (RUN, run.RunClaimed(job="j", source="schedule", slot=MINUTE, node="n", bound=MINUTE))
LOST = ("n", node.NodeLost(evidence=Evidence(owner="dead")))


def message(id, kind="plain"):
    return "s", session.MessageAccepted(message=id, kind=kind)


def turn(id, *messages):
    return "s", session.TurnStarted(turn=id, messages=messages, session_id="x", node="n")


def violations(*events):
    """All in one command, after a node and a job whose first slot is due."""
    invariants, versions, found = Invariants(), {}, []
    for position, (stream, event) in enumerate((NODE, JOB, *events), 1):
        versions[stream] = versions.get(stream, 0) + 1
        found += invariants.feed(Record(position, stream, versions[stream], MINUTE, "test", 1, None, event))
    return [problem.partition(":")[0] for problem in found + invariants.finish()]


@pytest.mark.parametrize(
    ("invariant", "events"),
    [
        ("at most one run per slot and attempt", [FIRE, CLAIM, ("other", CLAIM[1])]),
        ("at most one run per slot and attempt", [FIRE, ("other", CLAIM[1])]),
        ("every slot accounted for", [FIRE]),
        ("every slot accounted for", [("j", job.JobRemoved())]),
        ("every slot accounted for", [("j", job.JobResumed(next_at=9 * MINUTE))]),
        ("every slot accounted for", [("j", job.JobFired(slot=MINUTE, next_at=3 * MINUTE)), CLAIM]),
        ("one end per run", [FIRE, CLAIM, (RUN, run.RunCompleted()), (RUN, run.RunFailed(reason="error"))]),
        ("no active run reclaimed", [FIRE, CLAIM, (RUN, run.RunUnknown(reason="owner_dead"))]),
        ("no active run reclaimed", [("n", node.NodeLost(evidence=Evidence(owner="cannot_tell")))]),
        ("only a live node takes work", [LOST, FIRE, CLAIM]),
        ("one turn at a time", [message("1"), turn("t1", "1"), turn("t2", "1")]),
        ("no message lost or out of order", [message("1", "command")]),
        ("no message lost or out of order", [message("1", "queued"), message("2"), turn("t", "1", "2")]),
    ],
)
def test_a_broken_history_is_named(invariant, events):
    assert violations(*events) == [invariant]


def test_open_work_a_restore_and_imported_runs_are_no_violation():
    imported = ("h", run.RunClaimed(job="j", source="hermes", slot=7, occurred_at=5))
    assert not violations(FIRE, CLAIM, message("1"), message("2"), turn("t", "1"))
    assert not violations(FIRE, CLAIM, (RUN, run.RunUnknown(reason="restored")))
    assert not violations(imported, ("h", run.RunUnknown(reason="owner_dead")))
