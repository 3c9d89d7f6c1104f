"""The schedule: jobs, the slots that they skipped, and whether all of them are paused."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from hermes_es.domain.control import CONTROL, CONTROL_ID
from hermes_es.domain.errors import Invalid, NotFound
from hermes_es.domain.job import JOB, Job, JobSkipped
from hermes_es.domain.machine import Record
from projections.batching import batches, marks
from projections.view import Source, View, could_name, matching, named, own_position, states

_TIMED = "status = 'scheduled' AND next_at IS NOT NULL"
_OWING = "status = 'scheduled' AND owed_at IS NOT NULL"
_PRESENT = "status NOT IN ('removed', 'forgotten')"
JOBS = states(
    "jobs",
    JOB,
    indexes={
        "ref": "(ref)",
        "name": "(folded_name)",
        "next": f"(next_at, opened) WHERE {_TIMED}",
        "owed": f"(owed_at, opened) WHERE {_OWING}",
    },
    lasting=True,
)
CONTROLS = states("controls", CONTROL, lasting=True)


class Skip(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    version: int = 0
    job: str = ""
    reason: str = ""
    first_slot: int = 0
    last_slot: int = 0
    slots: int = 0
    recorded_at: int = 0


def _skip(row: Skip, record: Record) -> Skip:
    event = cast(JobSkipped, record.event)
    place = (record.position, record.position, record.version)
    return Skip(row.id, *place, record.stream, event.reason, event.first, event.last, event.count, record.at)


SKIPS = View("skips", Skip, (JobSkipped,), _skip, own_position, opens=(JobSkipped,), indexes={"job": "(job, opened)"})


def by_id(db: Source, ref: str) -> Job | None:
    """The newest, because the id of a job that was forgotten can be taken again."""
    found = named(db, JOBS, "ref", ref)
    return found[-1] if found else None


def by_ids(db: Source, refs: Sequence[str]) -> dict[str, Job]:
    """As `by_id`, for many at once."""
    return {job.ref: job for some in batches(refs) for job in db.select(JOBS, f"ref IN ({marks(some)})", some)}


def find(db: Source, ref: str, *, removed: bool = False) -> Job:
    """A job by its exact id, else by its name in any case. A removed one is found only if asked for."""
    job = by_id(db, ref)
    if job and job.status not in ("removed", "forgotten"):
        return job
    called = defined_as(db, "folded_name = ?", (ref.casefold(),)) if ref and could_name(ref) else []
    found = [job for job in called if job.status != "removed"] or (removed and ([job] if job else called[-1:]))
    if not found:
        raise NotFound(f"job {ref!r} was removed" if job or called else f"there is no job {ref!r}")
    found = [job for job in found if job.status != "completed"] or found[-1:]
    if len(found) > 1:
        raise Invalid(f"{len(found)} jobs are named {ref!r}; use an id: {', '.join(job.ref for job in found[:10])}")
    return found[0]


def defined_as(db: Source, where: str, params: Sequence[object], limit: int | None = None) -> Sequence[Job]:
    """Oldest first, by a condition that only a later definition can make a job stop meeting, such as its name."""
    return db.among(f"({where}) OR defined > {db.position}", params).select(JOBS, where, params, limit=limit)


def jobs(db: Source, *, removed: bool = False, after: int | None = None, limit: int | None = None) -> Sequence[Job]:
    """Oldest first."""
    where = "opened > ?" if removed else f"opened > ? AND {_PRESENT}"
    return db.among("opened > ?", (after or 0,)).select(JOBS, where, (after or 0,), limit=limit)


def job_count(db: Source) -> int:
    return db.count(JOBS, _PRESENT)


def active_count(db: Source) -> int:
    return db.count(JOBS, "status = 'scheduled'")


def suspect(db: Source, now: int) -> Sequence[Job]:
    """Jobs in error, and those whose next time was set by a clock that was ahead of `now`."""
    return db.select(JOBS, "status = 'error' OR (status = 'scheduled' AND moved_at > ?)", (now,))


def due(db: Source, now: int, limit: int | None = None) -> Sequence[Job]:
    """The longest waiting first."""
    return db.select(JOBS, f"{_TIMED} AND next_at <= ?", (now,), "next_at, opened", limit)


def owing(db: Source, now: int, limit: int | None = None) -> Sequence[Job]:
    return db.select(JOBS, f"{_OWING} AND owed_at <= ?", (now,), "owed_at, opened", limit)


def next_due(db: Source, after: int = -1) -> int | None:
    """The first time past `after` at which a slot or a retry falls due."""
    timed = db.select(JOBS, f"{_TIMED} AND next_at > ?", (after,), "next_at, opened", 1)
    owed = db.select(JOBS, f"{_OWING} AND owed_at > ?", (after,), "owed_at, opened", 1)
    times = [*(job.next_at for job in timed), *(job.owed_at for job in owed)]
    return min((time for time in times if time is not None), default=None)


def skips(db: Source, job: str | None = None, before: int | None = None, limit: int | None = None) -> Sequence[Skip]:
    """Newest first."""
    return db.select(SKIPS, *matching({"job = ?": job, "opened < ?": before}), "opened DESC", limit)


def all_paused(db: Source) -> bool:
    control = db.get(CONTROLS, CONTROL_ID)
    return control is not None and control.status == "paused"
