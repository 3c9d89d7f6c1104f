"""Hermes's jobs, its execution ledger and its output files."""

import re
from bisect import bisect_right
from collections import defaultdict
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, StringConstraints

from hermes_es.adapters.hermes_home.files import Source, given
from hermes_es.adapters.jobsfile import read_jobs
from hermes_es.domain.address import Label
from hermes_es.domain.capture import Capture
from hermes_es.domain.errors import Invalid, TooLarge
from hermes_es.domain.jobspec import Entry
from hermes_es.domain.machine import derive_id
from hermes_es.domain.mirror import Execution, Status
from hermes_es.domain.times import END_OF_TIME, SECOND, instant, zone
from hermes_es.settings import Settings

JOBS, LEDGER, OUTPUTS = "cron/jobs.json", "cron/executions.db", "cron/output"
_OUTPUT_NAME = "%Y-%m-%d_%H-%M-%S.md"
_HEADING = re.compile(r"# Cron Job: ([^\x00-\x1f\x7f]{1,200}?)( \(FAILED\))?\n")
_FAILED = re.compile(r"\*\*Status:\*\* (script failed|BLOCKED)")
_UNSUPPORTED = ("monitor_script", "monitor_url")


def _with_offset(time: datetime) -> datetime:
    """Hermes reads a stored time without an offset as the host's."""
    time = time if time.tzinfo else time.astimezone()
    if not 0 < instant(time) < END_OF_TIME:
        raise ValueError("it is outside the years 1970 to 9998")
    return time


Time = Annotated[datetime, AfterValidator(_with_offset)]


class _Row(BaseModel):
    id: str
    job_id: Annotated[Label, StringConstraints(min_length=1)]
    status: Status
    claimed_at: Time
    started_at: Time | None = None
    progress_at: Time | None = None
    finished_at: Time | None = None
    scheduled_instant: Time | None = None
    error: str = ""


class Jobs(NamedTuple):
    entries: list[Entry]
    listed: set[str] | None
    """The id of every job in the file, readable or not. None if there is no file."""


def read_job_entries(source: Source, settings: Settings, tz: str) -> Jobs:
    document = source.document(JOBS)
    if document is None:
        return Jobs([], None)
    jobs = document.get("jobs") if isinstance(document, dict) else document
    if isinstance(jobs, dict):
        jobs = [{"id": id, **given(job)} for id, job in jobs.items()]
    if not isinstance(jobs, list):
        raise Invalid(f"{source.home / JOBS} holds no list of jobs")
    if len(jobs) > settings.limits.jobs:
        raise TooLarge(f"{source.home / JOBS} has over {settings.limits.jobs} jobs (limits.jobs)")
    in_zone = Settings.model_construct(timezone=tz, limits=settings.limits)
    entries: dict[str, Entry] = {}
    ids = [str(given(job).get("id") or given(job).get("job_id") or "") for job in jobs]
    for number, (id, job) in enumerate(zip(ids, jobs, strict=True), 1):
        with source.item(f"job {id[:80] or f'number {number}'}"):
            (entry,) = read_jobs([job], in_zone)
            if entries.setdefault(entry.spec.id, entry) is not entry:
                raise Invalid("an earlier job has the same id")
            if idle := [key for key in (*entry.spec.extra, *_UNSUPPORTED) if job.get(key)]:
                source.leave_out(f"{', '.join(idle)} of job {entry.spec.id}", "no setting of a job does that here")
    return Jobs(list(entries.values()), {*filter(str.isprintable, ids), *entries})


def read_executions(source: Source, tz: str) -> list[Execution]:
    """Oldest first. Hermes writes a row, then the output, then the row's end, and may be doing so now.

    So an ended row is given its file from a listing made after the ledger was read, and a file counts as having lost
    its row only if it was there before.
    """
    early = _outputs(source)
    rows = []
    with source.database(LEDGER) as tables:
        for fields in tables.rows("executions"):
            with source.item(f"run {str(fields.get('id'))[:80]}"):
                rows.append(_Row.model_validate(fields))
    unclaimed = _outputs(source)
    executions = [_execution(row, _take_output(row, unclaimed[row.job_id])) for row in sorted(rows, key=_claim_order)]
    for job, names in unclaimed.items():
        for name in sorted({*names} & {*early[job]}):
            with source.item(f"output {job}/{name}"):
                if not job.isprintable():
                    raise Invalid("its folder is not named for a job")
                at = instant(_with_offset(datetime.strptime(name, _OUTPUT_NAME).replace(tzinfo=zone(tz))))
                id = derive_id("hermes", job, name)
                executions.append(Execution(id, job, "completed", at, finished_at=at, output=name, in_ledger=False))
    return sorted(executions, key=lambda execution: (execution.claimed_at, execution.id))


def read_output(source: Source, seen: Execution, limit: int) -> tuple[Execution, str, str]:
    """The run, its output, and the job's name as that gives it. Without a row, only the file tells of a failure."""
    capture = Capture(limit)
    if seen.output:
        try:
            with (source.home / OUTPUTS / seen.job / seen.output).open("rb") as file:
                while data := file.read(1 << 20):
                    capture.add(data)
        except OSError as error:  # Hermes prunes old ones as it goes
            source.leave_out(f"output {seen.job}/{seen.output}", error.strerror or str(error))
    text = capture.text()
    heading = _HEADING.match(text)
    if not seen.in_ledger and ((heading and heading[2]) or _FAILED.search(text[:1000].partition("\n---")[0])):
        seen = seen._replace(status="failed", error="Hermes's ledger no longer has this run; see its output")
    return seen, text, heading[1] if heading else ""


def _outputs(source: Source) -> defaultdict[str, list[str]]:
    """The names of each job's files, which are local times, in order."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for job, name in sorted((path.parent.name, path.name) for path in source.home.glob(f"{OUTPUTS}/*/*.md")):
        found[job].append(name)
    return found


def _claim_order(row: _Row) -> tuple[int, int]:
    """Rows choose their files in the order in which they ended. Within one second the last overwrote the others."""
    if row.finished_at is None or row.status == "unknown":
        return END_OF_TIME, -instant(row.claimed_at)
    return instant(row.finished_at) // SECOND, -instant(row.finished_at)


def _take_output(row: _Row, names: list[str]) -> str | None:
    """The last file written during the run. The row's own offset says which zone Hermes was in at the time."""
    end = bisect_right(names, row.finished_at.strftime(_OUTPUT_NAME)) if row.finished_at else len(names)
    began = row.claimed_at.astimezone((row.finished_at or row.claimed_at).tzinfo)
    return names.pop(end - 1) if end and names[end - 1] >= began.strftime(_OUTPUT_NAME) else None


def _execution(row: _Row, output: str | None) -> Execution:
    id = row.id if re.fullmatch("[0-9a-f]{32}", row.id) else derive_id("hermes", "run", row.id)
    times = (row.started_at, row.progress_at, row.finished_at, row.scheduled_instant)
    started, progress, finished, slot = (instant(time) if time else None for time in times)
    return Execution(
        id, row.job_id, row.status, instant(row.claimed_at), started, progress, finished, slot, row.error, output
    )
