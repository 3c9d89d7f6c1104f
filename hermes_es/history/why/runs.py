"""How a run ended, or how it stands."""

from hermes_es.domain.run import Run, RunUnknown, slot_run_id
from hermes_es.domain.times import show_duration
from hermes_es.history.lines import summary
from hermes_es.history.reports import Names
from hermes_es.history.why.case import FEW, Case, capital, last_events, sent_by
from hermes_es.store.reader import Reader
from projections.ledger import RUNS


def of_run(db: Reader, run: Run) -> Case:
    records = [*last_events(db, run.id, min(run.version, 2), 2), *last_events(db, run.id, run.version, FEW)]
    last_stamp = [record.position for record in records if record.event.topic == "run.progressed"][-1:]
    positions = [*last_stamp, *(record.position for record in records if record.event.topic != "run.progressed")]
    sent, deliveries = sent_by(db, run.id)
    answer = f"{capital(Names(db).of(RUNS, run.id))} {_fate(db, run)}"
    if run.late:
        answer += " A result came after the end: `log --run` shows it, and the status stays."
    if run.slot is not None and (retry := db.get(RUNS, slot_run_id(run.job, run.slot, run.attempt + 1))):
        answer += f" It was tried again as run {retry.id[:8]}, which is {retry.status}."
        positions.append(retry.opened)
    return Case(answer + sent, [*positions, run.ended, *deliveries])


def _fate(db: Reader, run: Run) -> str:
    if run.ended is None:
        silence = show_duration(run.silence(db.moment))
        bound = f"would lose its claim after {show_duration(run.bound)}" if run.bound else "may be silent for ever"
        return f"is {run.status}. It has been silent for {silence}, and {bound}."
    took, end = show_duration((run.finished_at or 0) - run.claimed_at), db.record(run.ended).event
    if not isinstance(end, RunUnknown):
        return f"ended {took} after its claim: it {summary(end, db.settings.tz)}."
    proof = f" ({end.evidence.proof})" if end.evidence and end.evidence.proof else ""
    cause = {
        "owner_dead": f"its owner, node {run.node}, went away before recording an end{proof}",
        "owner_unreachable": f"its owner, node {run.node}, could no longer be reached{proof}",
        "owner_wedged": f"its owner was silent for {show_duration(end.silence or 0)}, "
        f"past the bound of {show_duration(end.bound or 0)}",
        "restored": "it was still open in the backup that was restored",
        "imported": "Hermes recorded no end for it",
    }[end.reason]
    return (
        f"is unknown because {cause}. That was found {took} after its claim. Nobody can tell whether the work "
        "happened, so it is never repeated by itself; `cron run` starts a new run."
    )
