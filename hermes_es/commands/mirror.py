"""Bringing the log level with a Hermes home, and taking its work over.

A command that is refused leaves its item for the list of what was not carried over.
"""

from hermes_es.commands import jobs, sessions
from hermes_es.domain import mirror as rules
from hermes_es.domain import notices, slots, turns
from hermes_es.domain.delivery import DeliveryHeld, DeliveryQueued
from hermes_es.domain.errors import Refused
from hermes_es.domain.job import Job, JobEdited, JobHeld, JobPaused, JobResumed
from hermes_es.domain.jobspec import Entry, JobSpec
from hermes_es.domain.machine import derive_id
from hermes_es.domain.mirror import Chat, Execution, Unsent
from hermes_es.domain.reset import ResetPolicy
from hermes_es.domain.run import RunClaimed
from hermes_es.domain.session import MessageAccepted, Session
from hermes_es.domain.times import SECOND
from hermes_es.store.reader import Reader
from hermes_es.store.transaction import Transaction
from projections import ledger, schedule
from projections import sessions as session_view
from projections.ledger import RUNS
from projections.outbox import DELIVERIES
from projections.schedule import JOBS
from projections.sessions import SESSIONS


def job_of(db: Reader, ref: str) -> Job | None:
    """The job that stands for one of Hermes's, even once it is forgotten, so that no import brings it back."""
    return schedule.by_id(db, ref) or db.get(JOBS, _stream(ref))


def is_mirrored(job: Job | None) -> bool:
    """Whether Hermes's word on the job still counts: it is held, or known here only by its runs."""
    return job is None or job.status == "held" or (job.status == "removed" and job.schedule.kind == "manual")


def has_diverged(job: Job | None, spec: JobSpec) -> bool:
    """Whether a job that is no longer a mirror does other work than Hermes's job of that id, or at other times."""
    if job is None or is_mirrored(job) or job.status == "forgotten":
        return False
    same = all(getattr(job.task, name) == getattr(spec, name) for name in ("prompt", "script", "skills", "deliver"))
    return not same or job.schedule.text != spec.schedule


def follow_job(tx: Transaction, entry: Entry) -> None:
    job = job_of(tx, entry.spec.id)
    if not is_mirrored(job):
        return
    job = _load(tx, job, entry)
    if job.status in ("scheduled", "paused"):
        tx.append(JOBS, job.id, JobHeld())
    elif job.status == "held":
        _follow_progress(tx, job, entry)


def drop_job(tx: Transaction, stream: str) -> None:
    """Hermes has deleted the job, as it does a finished one-shot."""
    job = tx.get(JOBS, stream)
    if job is None or job.status != "held":
        return
    tx.decide(JOBS, stream, slots.skip, tx.now, "imported")
    tx.decide(JOBS, stream, slots.remove, tx.now)


def activate_job(tx: Transaction, ref: str) -> None:
    job = job_of(tx, ref)
    if job is None or job.status != "held":
        return
    tx.decide(JOBS, job.id, slots.activate, tx.now)
    tx.decide(JOBS, job.id, slots.settle)


def has_news(db: Reader, seen: Execution) -> bool:
    job, run = job_of(db, seen.job), db.get(RUNS, seen.id)
    if job and job.status == "forgotten":
        return False
    if run:
        return rules.is_behind(run, seen)
    if seen.in_ledger or job is None:
        return True
    # Hermes drops old rows before their files. This file may be that of a run which was mirrored in time.
    covering = "job = ? AND source = 'hermes' AND claimed_at < ? AND finished_at >= ? AND output IS NOT NULL"
    return not db.select(RUNS, covering, (job.id, seen.claimed_at + SECOND, seen.claimed_at), "opened DESC", 1)


def follow_run(tx: Transaction, seen: Execution, output: str, job_name: str) -> None:
    """The run has no node and no bound, so no sweep judges it; and no process, so nothing is ever signalled."""
    job = job_of(tx, seen.job) or _stand_in(tx, seen.job, job_name)
    if job.status == "forgotten":
        return
    if tx.get(RUNS, seen.id) is None:
        tx.append(RUNS, seen.id, RunClaimed(job=job.id, source="hermes", slot=seen.slot, occurred_at=seen.claimed_at))
    tx.decide(RUNS, seen.id, rules.follow_run, seen, output)


def open_runs(db: Reader, refs: set[str]) -> list[str]:
    """The mirrored runs of these jobs that have no end."""
    mirrored = (run for run in ledger.busy(db) if run.source == "hermes")
    return [run.id for run in mirrored if db.need(JOBS, run.job).ref in refs]


def abandon_run(tx: Transaction, id: str, output: str) -> None:
    tx.decide(RUNS, id, rules.abandon, output)


def follow_chat(tx: Transaction, chat: Chat) -> None:
    session, present = _session_of(tx, chat), chat.spans[-1]
    holders = {span: session_view.holders(tx, span.session_id) for span in chat.spans}
    erased = {span for span, ids in holders.items() if any(tx.need(SESSIONS, id).status == "forgotten" for id in ids)}
    if present in erased:
        return
    if session and session.session_id and not session.mirrored:
        if session.id not in holders[present]:
            raise Refused(f"it is served here already, so Hermes's session {present.session_id} is left out")
        return
    session = session or sessions.begin_conversation(tx, chat.address, chat.parts, chat.key)
    if session.session_id != present.session_id:
        since = session.started_at or 0
        past = [span for span in chat.spans[:-1] if session.id not in holders[span] and span.started_at >= since]
        tx.decide(SESSIONS, session.id, rules.follow_ids, chat, [*(s for s in past if s not in erased), present])
    tx.decide(SESSIONS, session.id, rules.follow_markers, chat)


def activate_chat(tx: Transaction, chat: Chat, policy: ResetPolicy) -> None:
    """A turn that Hermes left unfinished is taken up again, unless the session is due a reset, as in Hermes."""
    session = _session_of(tx, chat)
    if session is None or not tx.decide(SESSIONS, session.id, turns.activate):
        return
    if chat.unanswered and not turns.reset_trigger(session, policy, tx.now, tx.settings.tz):
        text = notices.join(notices.INTERRUPTED, chat.unanswered)
        resumed = MessageAccepted(message=tx.token(), kind="queued", session_id=session.session_id, text=text)
        tx.append(SESSIONS, session.id, resumed)


def hold_reply(tx: Transaction, chat: Chat, reply: Unsent) -> None:
    """Hermes may have sent it, or may yet. An operator releases or drops it."""
    id, session = derive_id("hermes", "reply", reply.id), _session_of(tx, chat)
    if session is None or tx.get(DELIVERIES, id):
        return
    target = reply.target
    queued = DeliveryQueued(
        kind="reply", platform=target.platform, subject=session.id, expires_at=tx.now, target=target, text=reply.text
    )
    tx.append(DELIVERIES, id, queued, DeliveryHeld())


def _session_of(db: Reader, chat: Chat) -> Session | None:
    return session_view.by_identity(db, chat.parts.chat_key, chat.parts.identity)


def _stream(ref: str) -> str:
    return derive_id("hermes", "job", ref)


def _load(tx: Transaction, job: Job | None, entry: Entry) -> Job:
    job = job or Job(_stream(entry.spec.id), status="removed")  # a removed job is created again in its own stream
    jobs.load_entry(tx, job, entry, entry.digest())
    return tx.need(JOBS, job.id)


def _stand_in(tx: Transaction, ref: str, name: str) -> Job:
    """A removed job, to keep the runs of one that Hermes no longer has."""
    job = _load(tx, None, Entry(spec=JobSpec(id=ref, name=name, schedule="manual")))
    tx.decide(JOBS, job.id, slots.remove, tx.now)
    return job


def _follow_progress(tx: Transaction, job: Job, entry: Entry) -> None:
    """Loading a jobs file changes only definitions. A mirror also keeps up with the runs that Hermes has counted."""
    plan, next_at = job.schedule, job.next_at
    if entry.schedule and entry.schedule.agrees_with(plan):  # otherwise it was edited here, and that stands
        plan, next_at = entry.schedule, entry.next_at or next_at
    limit = 1 if plan.kind == "once" else job.policy.repeat
    next_at = None if limit and entry.fired >= limit else next_at
    if (next_at, entry.fired) != (job.next_at, job.fired):
        moved = JobEdited(
            schedule=plan, policy=job.policy, task=job.task, entry=job.entry, next_at=next_at, fired=entry.fired
        )
        tx.append(JOBS, job.id, moved)
    if job.paused and not entry.paused and tx.event(job.paused, JobPaused).by_file:
        tx.append(JOBS, job.id, JobResumed(next_at=next_at))
