"""Making a backup's log the present.

The store went on after the backup was made, and what it did is not in this log. So whatever was open or has fallen
due since may be done already, and none of it is repeated. The processes that the backup names are never signalled.
"""

from collections import Counter

from hermes_es.domain import node, run, slots, turns
from hermes_es.domain.control import CONTROL_ID, StoreRestored
from hermes_es.domain.delivery import DeliveryHeld
from hermes_es.domain.errors import Invalid
from hermes_es.domain.job import Job, JobErrored, JobSkipped
from hermes_es.domain.liveness import Evidence
from hermes_es.domain.run import OPEN, RunUnknown
from hermes_es.domain.session import Session
from hermes_es.store.transaction import Transaction
from projections import ledger, outbox, recovery, schedule
from projections.ledger import RUNS
from projections.outbox import DELIVERIES
from projections.recovery import NODES
from projections.schedule import CONTROLS, JOBS
from projections.sessions import SESSIONS, WORKING

_GONE = Evidence.model_construct(owner="dead", proof="it belongs to the backup that was restored")


def restore(tx: Transaction) -> Counter[str]:
    """Returns how many slots, runs, messages and deliveries it touched."""
    counts: Counter[str] = Counter()
    restored = tx.append(CONTROLS, CONTROL_ID, StoreRestored(position=tx.position, hash=tx.hash.hex()))
    with tx.because(restored.changed):
        for live in recovery.live_nodes(tx):
            tx.decide(NODES, live.id, node.judge, _GONE)
        for busy in ledger.busy(tx):
            if busy.status in OPEN and busy.source != "hermes":
                tx.append(RUNS, busy.id, RunUnknown(reason="restored"))
                counts["unknown_runs"] += 1
            tx.decide(RUNS, busy.id, run.reap)
        for session in tx.select(SESSIONS, f"{WORKING} OR turn IS NOT NULL OR queue <> '[]'"):
            counts["unanswered_messages"] += session.depth + len(session.turn_messages)
            _stop(tx, session)
        for job in schedule.jobs(tx):
            counts["skipped_slots"] += _skip(tx, job) if job.status in ("scheduled", "paused") else 0
        for delivery in outbox.unsent(tx):
            if delivery.status != "held":
                tx.append(DELIVERIES, delivery.id, DeliveryHeld())
            counts["held_deliveries"] += 1
    return counts


def _stop(tx: Transaction, session: Session) -> None:
    tx.decide(SESSIONS, session.id, turns.stop, "restored")
    tx.decide(SESSIONS, session.id, turns.reap, session.process)
    for hold in session.holds:
        if hold.process:
            tx.decide(SESSIONS, session.id, turns.release, hold.name)


def _skip(tx: Transaction, job: Job) -> int:
    try:
        due = slots.skip(job, tx.now, "restored")
    except Invalid as error:  # its zone is not known on this host, say; the other jobs go on
        if job.status == "scheduled":
            tx.append(JOBS, job.id, JobErrored(error=str(error)))
        return 0
    skipped = [*due, *slots.skip_owed(job, "restored")]
    tx.append(JOBS, job.id, *skipped)
    tx.decide(JOBS, job.id, slots.settle)
    return sum(event.count for event in skipped if isinstance(event, JobSkipped))
