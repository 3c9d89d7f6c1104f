"""Claiming and ending runs, with all that follows from an end."""

from hermes_es.commands import deliveries
from hermes_es.domain import run as rules
from hermes_es.domain import slots
from hermes_es.domain.errors import Refused
from hermes_es.domain.job import Job
from hermes_es.domain.jobspec import Task
from hermes_es.domain.liveness import Evidence, outlived
from hermes_es.domain.run import OPEN, Outcome, Run, RunClaimed, Source, slot_run_id
from hermes_es.store.transaction import Transaction
from projections.ledger import RUNS
from projections.schedule import JOBS

_COMMAND = Task.model_construct(command="whatever `exec` is given")


def claim(
    tx: Transaction, job: Job, node: str | None, source: Source, slot: int | None = None, attempt: int = 1
) -> Run:
    """Open a run. One without a slot is manual; for one with a slot, the caller has checked that it has no run yet."""
    if job.status == "held":
        raise Refused(f"job {job.ref} is mirrored from Hermes; `import hermes --activate` hands it over")
    patience = tx.settings.liveness.patience(_COMMAND if source == "exec" else job.task, job.policy.idle_timeout)
    claimed = RunClaimed(
        job=job.id,
        source=source,
        slot=slot,
        attempt=attempt,
        node=node,
        bound=patience.bound,
        patience=patience,
        boot=tx.moment.boot,
        mono=tx.moment.mono,
    )
    if slot is None:
        return tx.open(RUNS, tx.token(), claimed)
    with tx.because(job.changed):
        return tx.append(RUNS, slot_run_id(job.id, slot, attempt), claimed)


def finish(tx: Transaction, id: str, outcome: Outcome, *, still_running: bool = False) -> Run:
    before = tx.need(RUNS, id)
    if before.status not in OPEN and tx.need(JOBS, before.job).status == "forgotten":
        return before  # a late result must not bring erased text back
    tx.decide(RUNS, id, lambda run: outlived(rules.finish(run, outcome), still_running))
    run = tx.need(RUNS, id)
    if before.status in OPEN:
        _follow_up(tx, run, "" if outcome.quiet else outcome.output, outcome.error)
    return run


def keep_output(tx: Transaction, id: str, output: str, stderr: str) -> None:
    """Keep the partial output of a run that was ended from outside."""
    if tx.need(JOBS, tx.need(RUNS, id).job).status != "forgotten":
        tx.decide(RUNS, id, rules.save_output, output, stderr)


def cancel(tx: Transaction, id: str) -> Run:
    """The run ends at once. Its owner, or else a sweep, then ends its process."""
    run = tx.need(RUNS, id)
    if run.status not in OPEN:
        raise Refused(f"run {id} has already ended as {run.status}")
    if run.source == "hermes":
        raise Refused(f"run {id} belongs to Hermes, which hermes-es only mirrors")
    tx.decide(RUNS, id, rules.cancel)
    return tx.need(RUNS, id)


def judge(tx: Transaction, id: str, evidence: Evidence) -> None:
    if tx.decide(RUNS, id, rules.judge, evidence, tx.moment):
        _follow_up(tx, tx.need(RUNS, id), "", "")


def _follow_up(tx: Transaction, run: Run, output: str, error: str) -> None:
    job = tx.need(JOBS, run.job)
    if run.status == "completed" and not (job.task.deliver or job.trouble):
        return
    with tx.because(run.changed):
        if run.status == "completed":
            deliveries.post_result(tx, job, run.id, output)
            deliveries.alert(tx, job, None, run=run.id)
        elif run.status == "unknown":
            detail = f"has a run whose outcome is unknown ({run.reason}, run {run.id[:8]}). It will not be repeated"
            deliveries.alert(tx, job, "unknown", detail, run.id)
        elif not tx.decide(JOBS, job.id, slots.retry, run, tx.now):
            summary = " ".join(error[:1000].replace("\n", ": ", 1).split())[:180]
            deliveries.alert(tx, job, "failed", f"failed (run {run.id[:8]}): {summary}", run.id)
