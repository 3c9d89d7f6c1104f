"""The run machine: one attempt at a job.

A run is claimed before any work starts, and ends exactly once. `unknown` says that nobody can tell whether the work
happened, so it is never tried again. A run that is ended from outside keeps its `process` until that is reaped, and
holds its job's next run back until then.
"""

from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from hermes_es.domain.address import Label, Word
from hermes_es.domain.liveness import Evidence, Patience, Process
from hermes_es.domain.machine import NEW, Changes, Event, Machine, Record, Value, derive_id, to
from hermes_es.domain.times import Moment

Source = Literal[
    "schedule", "catch_up", "overlap", "backfill", "retry", "chronos", "manual", "worker", "exec", "hermes"
]
Tokens = Annotated[int, Field(ge=0, le=10**15)]
OPEN = ("claimed", "running")


class Run(NamedTuple):
    id: str
    opened: int = 0
    changed: int = 0
    version: int = 0
    status: str = NEW
    job: str = ""
    source: str = ""
    slot: int | None = None
    attempt: int = 1
    node: str | None = None
    """The owner. None for a remote worker or a mirrored run, whose process cannot be looked at."""
    bound: int | None = None
    claimed_at: int = 0
    started_at: int | None = None
    progress_at: int | None = None
    finished_at: int | None = None
    boot: str = ""
    mono: int = 0
    reason: str | None = None
    exit_code: int | None = None
    process: Process | None = None
    ended: int | None = None
    """The position of the event that ended it."""
    output: int | None = None
    """The position of the event that carries its output. A late result never hides a whole one."""
    late: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None

    def silence(self, now: Moment) -> int:
        return now.since(Moment(self.progress_at or self.claimed_at, self.boot, self.mono))


class Outcome(Value):
    """How a run or a turn went, as its owner saw it. It failed if there is a `reason`."""

    output: str = ""
    stderr: str = ""
    reason: Word | None = None
    error: str = ""
    exit_code: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None = None
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    quiet: bool = False
    """There is nothing to deliver: the wake gate was closed."""
    agent_session: Label | None = None
    """The agent's own name for the conversation, if it has one."""


class RunEvent(Event):
    occurred_at: int | None = None
    """When it really happened, if it was imported."""

    def time(self, record: Record) -> int:
        return self.occurred_at or record.at


class RunClaimed(RunEvent):
    topic = "run.claimed"
    job: str
    source: Source
    slot: int | None = None
    attempt: int = 1
    node: str | None = None
    bound: int | None = None
    patience: Patience | None = None
    boot: str = ""
    mono: int = 0

    def changes(self, run: Run, record: Record) -> Changes:
        return {
            "job": self.job,
            "source": self.source,
            "slot": self.slot,
            "attempt": self.attempt,
            "node": self.node,
            "bound": self.bound,
            "claimed_at": self.time(record),
            "boot": self.boot,
            "mono": self.mono,
        }


class RunStarted(RunEvent):
    topic = "run.started"
    process: Process | None = None

    def changes(self, run: Run, record: Record) -> Changes:
        return {"started_at": self.time(record), "process": self.process}


class RunSpawned(Event):
    """A further process took over, as the agent does after a job's script."""

    topic = "run.spawned"
    process: Process

    def changes(self, run: Run, record: Record) -> Changes:
        return {"process": self.process}


class RunProgressed(RunEvent):
    topic = "run.progressed"
    boot: str = ""
    mono: int = 0

    def changes(self, run: Run, record: Record) -> Changes:
        return {"progress_at": self.time(record), "boot": self.boot, "mono": self.mono}


class Output(Event):
    private: ClassVar[tuple[str, ...]] = ("output", "stderr")
    output: str = ""
    stderr: str = ""


class RunOutputSaved(Output):
    """The output of a run that does not complete. It is an event apart so that listing errors never loads it."""

    topic = "run.output_saved"

    def changes(self, run: Run, record: Record) -> Changes:
        return {"output": record.position}


class RunCompleted(RunEvent, Output):
    topic = "run.completed"
    exit_code: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    def changes(self, run: Run, record: Record) -> Changes:
        return {
            "finished_at": self.time(record),
            "ended": record.position,
            "output": record.position,
            "process": None,
            "exit_code": self.exit_code,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
        }


class RunFailed(RunEvent):
    topic = "run.failed"
    private = ("error",)
    reason: str
    error: str = ""
    exit_code: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    still_running: bool = False
    """It was ended from outside, so its process has yet to be reaped."""

    def changes(self, run: Run, record: Record) -> Changes:
        return {
            "finished_at": self.time(record),
            "ended": record.position,
            "reason": self.reason,
            "process": run.process if self.still_running else None,
            "exit_code": self.exit_code,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
        }


class RunUnknown(RunEvent):
    topic = "run.unknown"
    reason: Literal["owner_dead", "owner_wedged", "owner_unreachable", "restored", "imported"]
    evidence: Evidence | None = None
    silence: int | None = None
    bound: int | None = None
    boot: str = ""
    mono: int = 0

    def changes(self, run: Run, record: Record) -> Changes:
        return {"finished_at": self.time(record), "ended": record.position, "reason": self.reason}


class RunLateResult(Output):
    """A result that came after the end. It is kept, and the status stays."""

    topic = "run.late_result"
    private = ("output", "stderr", "error")
    outcome: Literal["completed", "failed"]
    error: str = ""
    exit_code: int | None = None

    def changes(self, run: Run, record: Record) -> Changes:
        better = run.output is None or (self.outcome == "completed" and run.status != "completed")
        return {"output": record.position if better else run.output, "late": True}


class RunReaped(Event):
    topic = "run.reaped"

    def changes(self, run: Run, record: Record) -> Changes:
        return {"process": None}


_AFTERMATH: list[type[Event]] = [RunLateResult, RunReaped, RunOutputSaved]
RUN = Machine(
    "run",
    Run,
    {
        NEW: to(claimed=[RunClaimed]),
        "claimed": to(
            claimed=[RunProgressed, RunOutputSaved], running=[RunStarted], failed=[RunFailed], unknown=[RunUnknown]
        ),
        "running": to(
            running=[RunProgressed, RunSpawned, RunOutputSaved],
            completed=[RunCompleted],
            failed=[RunFailed],
            unknown=[RunUnknown],
        ),
        "completed": to(completed=[RunLateResult]),
        "failed": to(failed=_AFTERMATH),
        "unknown": to(unknown=_AFTERMATH),
    },
)


def slot_run_id(job: str, slot: int, attempt: int = 1) -> str:
    """A slot's run always has this id, so the first append to its stream is the compare-and-set claim."""
    return derive_id(job, slot, attempt)


def start(run: Run, process: Process | None = None) -> list[Event]:
    if run.status == "running" and process is not None:
        return [RunSpawned(process=process)]
    return [RunStarted(process=process)]


def stamp(run: Run, now: Moment) -> list[Event]:
    return [RunProgressed(boot=now.boot, mono=now.mono)]


def finish(run: Run, outcome: Outcome) -> list[Event]:
    """Record the owner's result: as the end if the run is open, and as a late result if it is not."""
    if run.status not in OPEN:
        verdict: Literal["completed", "failed"] = "failed" if outcome.reason else "completed"
        return [RunLateResult(outcome=verdict, **outcome.model_dump(include={*RunLateResult.private, "exit_code"}))]
    if outcome.reason:
        failed = RunFailed(**outcome.model_dump(include=set(RunFailed.model_fields)))
        return [*save_output(run, outcome.output, outcome.stderr), failed]
    return [
        RunCompleted(
            output=outcome.output,
            stderr=outcome.stderr,
            exit_code=outcome.exit_code,
            input_tokens=outcome.input_tokens,
            output_tokens=outcome.output_tokens,
        )
    ]


def save_output(run: Run, output: str, stderr: str) -> list[Event]:
    return [RunOutputSaved(output=output, stderr=stderr)] if (output or stderr) and run.output is None else []


def cancel(run: Run) -> list[Event]:
    return [RunFailed(reason="cancelled", error="cancelled on request", still_running=True)]


def reap(run: Run) -> list[Event]:
    return [RunReaped()] if run.process and run.status not in OPEN else []


def judge(run: Run, evidence: Evidence, now: Moment) -> list[Event]:
    """End a run only on proof that its owner is gone, or on silence past the bound. Age never counts."""
    if run.status not in OPEN:
        return []
    silence = run.silence(now)
    reason: Literal["owner_dead", "owner_wedged", "owner_unreachable"]
    if evidence.gone:
        reason = "owner_dead" if evidence.owner == "dead" else "owner_unreachable"
    elif run.bound is not None and silence > run.bound:
        reason = "owner_wedged"
    else:
        return []
    return [
        RunUnknown(reason=reason, evidence=evidence, silence=silence, bound=run.bound, boot=now.boot, mono=now.mono)
    ]
