"""`/api/runs`: the ledger, and the calls of a worker that does a job's work elsewhere."""

from typing import Literal

from hermes_es.api.runs import RunOutput, RunReport, run_report
from hermes_es.domain.run import Tokens
from hermes_es.http.params import At, Before, Body, Es, Here, Name, Page, Wait, Write, area
from hermes_es.http.writes import row_answer
from projections.ledger import RUNS

router = area("runs")
Status = Literal["claimed", "running", "completed", "failed", "unknown"]
_RUN = row_answer(RUNS, run_report)


class Claim(Body):
    job: str


class Success(Body):
    output: str = ""
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None


class Failure(Body):
    error: str = ""
    output: str = ""


@router.get("/runs")
async def list_runs(
    es: Es, page: Page, job: Name = None, status: Status | None = None, before: Before = None, at: At = None
) -> list[RunReport]:
    """Newest first."""
    return page.cut(await es.runs.list(job, status=status, before=before, limit=page.limit, at=at), "before")


@router.post("/runs", status_code=201)
async def claim_run(write: Write, body: Claim) -> RunReport:
    """Open a run for work that the caller does. It is lost only by silence, so stamp its progress."""
    return await write(lambda es: es.runs.claim(body.job, remote=True), _RUN)


@router.get("/runs/{run}")
async def get_run(es: Es, site: Here, run: str, wait: Wait = 0, at: At = None) -> RunReport:
    if wait and at is None:
        async with site.until_closed():
            return await es.runs.wait(run, timeout=wait)
    return await es.runs.get(run, at=at)


@router.get("/runs/{run}/output")
async def get_output(es: Es, run: str, at: At = None) -> RunOutput:
    """For a run that is still going, what it has written so far."""
    return await es.runs.output(run, at=at)


@router.post("/runs/{run}/start")
async def start_run(write: Write, run: str) -> RunReport:
    return await write(lambda es: es.runs.start(run), _RUN)


@router.post("/runs/{run}/progress")
async def stamp_run(write: Write, run: str) -> RunReport:
    """A sign of life. Once the run has ended this is 409, which tells the worker to stop."""
    return await write(lambda es: es.runs.progress(run), _RUN)


@router.post("/runs/{run}/complete")
async def complete_run(write: Write, run: str, body: Success | None = None) -> RunReport:
    """If the run has already ended, the result is kept as a late one and the status stays."""
    return await write(lambda es: es.runs.complete(run, **dict(body or ())), _RUN)


@router.post("/runs/{run}/fail")
async def fail_run(write: Write, run: str, body: Failure | None = None) -> RunReport:
    return await write(lambda es: es.runs.fail(run, **dict(body or ())), _RUN)


@router.post("/runs/{run}/cancel")
async def cancel_run(write: Write, run: str) -> RunReport:
    return await write(lambda es: es.runs.cancel(run), _RUN)
