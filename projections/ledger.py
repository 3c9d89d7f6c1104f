"""The ledger: every run there has been."""

from collections.abc import Sequence

from hermes_es.domain.run import RUN, Run, RunClaimed
from projections.batching import batches, marks
from projections.view import Source, find_by_prefix, matching, states

_BUSY = "(ended IS NULL OR process IS NOT NULL)"
RUNS = states(
    "runs",
    RUN,
    opens=(RunClaimed,),
    indexes={"job": "(job, opened)", "busy": f"(opened) WHERE {_BUSY}"},
    fixed=("job",),
)


def find(db: Source, ref: str) -> Run:
    return find_by_prefix(db, RUNS, ref, "run")


def runs(
    db: Source, job: str | None = None, status: str | None = None, before: int | None = None, limit: int | None = None
) -> Sequence[Run]:
    """Newest first."""
    where, params = matching({"job = ?": job, "status = ?": status, "opened < ?": before})
    if status in ("claimed", "running"):
        where += f" AND {_BUSY}"
    return db.select(RUNS, where, params, "opened DESC", limit)


def last_finished(db: Source, jobs: Sequence[str]) -> dict[str, Run]:
    """The latest finished run of each job that has one, in one query for hundreds of jobs."""
    latest = "SELECT opened FROM runs AS run WHERE job = asked.column1 AND ended <= ? AND opened <= ?"
    latest += " ORDER BY opened DESC LIMIT 1"
    found: dict[str, Run] = {}
    for some in batches(jobs):
        where = f"opened IN (SELECT ({latest}) FROM (VALUES {marks(some, '(?)')}) AS asked)"
        found |= {run.job: run for run in db.select(RUNS, where, (db.position, db.position, *some))}
    return found


def busy(db: Source) -> Sequence[Run]:
    """Runs that are open, or have ended and still have a process."""
    return db.select(RUNS, _BUSY)


def busy_jobs(db: Source) -> set[str]:
    return set(db.column(RUNS, "job", _BUSY))


def owned_by(db: Source, node: str) -> Sequence[str]:
    """The ids of a node's open runs."""
    return db.column(RUNS, "id", f"{_BUSY} AND ended IS NULL AND node = ?", (node,))
