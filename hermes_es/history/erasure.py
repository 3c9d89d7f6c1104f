"""`forget`: what an erasure covers, and carrying it out in short commands beside a running service."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hermes_es.adapters.spool import Spool
from hermes_es.commands import forget
from hermes_es.domain.errors import Invalid, Refused
from hermes_es.domain.job import Job
from hermes_es.domain.machine import Value
from hermes_es.domain.session import Session
from hermes_es.domain.times import show_time, utc
from hermes_es.history.files import clear_staging
from hermes_es.history.reports import Names
from hermes_es.store.reader import Reader
from hermes_es.store.rebuild import Progress
from hermes_es.store.store import Store
from hermes_es.store.transaction import Transaction
from projections import schedule, sessions
from projections.batching import batches
from projections.ledger import RUNS
from projections.schedule import JOBS
from projections.sessions import SESSIONS
from projections.view import View

_MOST_TRIES = 1000


class Erasure(Value):
    subject: str
    texts: int
    """How many events lose their text."""
    kept: list[str]
    """What is not erased, and why."""


class Plan(NamedTuple):
    erasure: Erasure
    loose: list[int]
    """The text that no live row stands on, which can go in batches."""
    view: View[Any] | None = None
    stream: str | None = None
    before: int | None = None


def plan(db: Reader, home: Path, session: str | None, job: str | None, before: str | datetime | None) -> Plan:
    if sum(given is not None for given in (session, job, before)) != 1:
        raise Invalid("give one of session, job and before")
    others = sorted(path.name for path in home.glob("*.db*") if not path.name.startswith("events.db"))
    copies = [f"{name}, a copy of the store in the home: delete it yourself" for name in others]
    if before is not None:
        return _plan_before(db, db.time(before), copies)
    view: View[Any] = JOBS if session is None else SESSIONS
    row: Any = schedule.find(db, job or "", removed=True) if session is None else sessions.find(db, session)
    texts = forget.texts_of(db, row.id)
    standing = {row.defined if view is JOBS else row.opened}
    kept = _sharing_chat(db, row) if view is SESSIONS else _namesakes(db, row, job)
    erasure = Erasure(subject=Names(db).of(view, row.id), texts=len(texts), kept=kept + copies)
    return Plan(erasure, [position for position in texts if position not in standing], view, row.id)


def carry_out(store: Store, spool: Spool, home: Path, plan: Plan, actor: str, progress: Progress | None) -> Erasure:
    """The name goes last, so an erasure that is killed half-way is finished by asking for it again."""

    def persist(command: Callable[[Transaction], int | None]) -> int:
        for _ in range(_MOST_TRIES):
            if (count := store.execute(command, actor)) is not None:
                return count
        raise Refused(f"{plan.erasure.subject} keeps getting new work, so it is only partly erased; try again")

    erased, view, stream = 0, plan.view, plan.stream
    if view and stream:
        store.execute(partial(forget.close, view=view, stream=stream), actor)
    for batch in batches(plan.loose, forget.BATCH):
        erased += persist(partial(forget.erase, positions=batch, subject=stream, before=plan.before))
        if progress:
            progress(erased, plan.erasure.texts)
    if view and stream:
        erased += persist(partial(forget.forget, view=view, stream=stream))
    with store.read() as db:
        for id in spool.runs():
            if (run := db.get(RUNS, id)) and run.job == stream:
                spool.discard(id)
    clear_staging(home)
    store.finish_erasure()
    return plan.erasure.model_copy(update={"texts": erased})


def _plan_before(db: Reader, time: int, copies: list[str]) -> Plan:
    until = db.at(utc(time - 1)).position
    needed = forget.needed(db, until)
    standing = set().union(*needed.values())
    loose = [position for position in forget.texts_until(db, until) if position not in standing]
    kept = [f"{what} ({len(positions)}), which is still in use" for what, positions in needed.items() if positions]
    subject = f"everything before {show_time(time, db.settings.tz)}"
    return Plan(Erasure(subject=subject, texts=len(loose), kept=kept + copies), loose, before=time)


def _namesakes(db: Reader, job: Job, asked: str | None) -> list[str]:
    """Elsewhere a name stands for the latest job that has it. Here that would leave the others' text unnoticed."""
    named = db.select(JOBS, "folded_name = ?", (job.folded_name,)) if job.folded_name else []
    if len(named) > 1 and asked != job.ref:
        raise Invalid(
            f"{len(named)} jobs have had the name {asked!r}; forget each id: {', '.join(one.ref for one in named)}"
        )
    return [f"job {other.ref}, which has the same name: forget that too" for other in named if other.id != job.id]


def _sharing_chat(db: Reader, session: Session) -> list[str]:
    """Others that have the same chat's address for reasons of their own."""
    if session.address is None:
        return []
    chat, target = session.address.chat, f"{session.platform}:{session.address.chat_id}:"
    holders = [
        f"session {other.key}" for other in db.select(SESSIONS, "chat = ? AND id <> ?", (session.chat, session.id))
    ]
    for job in schedule.jobs(db, removed=True):
        task = job.task
        targets = (*task.deliver, *task.failure_deliver)
        if (task.origin and task.origin.chat == chat) or any(f"{each}:".startswith(target) for each in targets):
            holders.append(f"job {job.name}")
    return [f"the chat's address in {holder}: forget that too" for holder in holders]
