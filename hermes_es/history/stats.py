"""How each job has been doing."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from math import ceil
from typing import Any

from hermes_es.domain.machine import Value
from hermes_es.domain.times import SECOND
from hermes_es.history.tables import lateness
from hermes_es.store.reader import Past, Reader
from projections import schedule
from projections.ledger import RUNS
from projections.schedule import JOBS, SKIPS, Skip
from projections.view import R, View, matching

_PAGE = 5000


class Spread(Value):
    """In seconds. Each percentile is a value that occurred (nearest rank)."""

    p50: float
    p95: float
    p99: float
    max: float


class JobStats(Value):
    job_id: str
    job_name: str
    stream: str
    """What the `job` column of an export holds."""
    runs: int
    completed: int
    failed: int
    unknown: int
    skipped: int
    """Slots, not events."""
    success_rate: float | None
    """Completed runs among those that have ended, from 0 to 1."""
    duration: Spread | None
    """Of completed and failed runs. When an unknown run really ended is not known."""
    lateness: Spread | None
    input_tokens: int
    output_tokens: int


def stats(db: Reader, job: str | None, since: str | datetime | None) -> list[JobStats]:
    stream = None if job is None else schedule.find(db, job, removed=True).id
    start = None if since is None else db.time(since)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    durations: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
    delays: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
    for run in _rows(db, RUNS, {"job = ?": stream, "claimed_at >= ?": start}):
        count = counts[run.job]
        count["runs"] += 1
        count[run.status] += 1
        count["input_tokens"] += run.input_tokens or 0
        count["output_tokens"] += run.output_tokens or 0
        if run.started_at and run.finished_at and run.status != "unknown":
            durations[run.job].append(run.finished_at - run.started_at)
        if (late := lateness(run)) is not None:
            delays[run.job].append(late)
    for skip in _rows(db, SKIPS, {"job = ?": stream, "last_slot >= ?": start}):
        counts[skip.job]["skipped"] += _slots_since(db, skip, start)
    ids = [stream] if stream else {*counts, *db.column(JOBS, "id", "status NOT IN ('removed', 'forgotten')")}
    found = []
    for row in sorted((db.need(JOBS, id) for id in ids), key=lambda row: row.opened):
        count = counts[row.id]
        ended = count["completed"] + count["failed"] + count["unknown"]
        totals: dict[str, Any] = {
            name: count[name] for name, field in JobStats.model_fields.items() if field.annotation is int
        }
        found.append(
            JobStats(
                job_id=row.ref,
                job_name=row.name,
                stream=row.id,
                success_rate=count["completed"] / ended if ended else None,
                duration=_spread(durations[row.id]),
                lateness=_spread(delays[row.id]),
                **totals,
            )
        )
    return found


def _slots_since(db: Reader, skip: Skip, start: int | None) -> int:
    """A skip may begin before `start`. Its slots are those of the schedule that the job had then."""
    if start is None or skip.first_slot >= start:
        return skip.slots
    job = Past(db.sql, db.settings, skip.opened, db.moment).need(JOBS, skip.job)
    return job.schedule.count(start - 1, skip.last_slot)


def _rows(db: Reader, view: View[R], conditions: dict[str, object]) -> Iterator[R]:
    after = 0
    while page := db.select(view, *matching({**conditions, "opened > ?": after}), limit=_PAGE):
        yield from page
        after = page[-1].opened


def _spread(values: Sequence[int]) -> Spread | None:
    if not (ordered := sorted(values)):
        return None
    p50, p95, p99, most = (ordered[ceil(len(ordered) * share / 100) - 1] / SECOND for share in (50, 95, 99, 100))
    return Spread(p50=p50, p95=p95, p99=p99, max=most)
