"""The job machine: its state, events and transitions. The rules are in `slots.py`.

`next_at` is the oldest slot that nothing accounts for yet. It moves only in an event that says what became of the slots
it passes: fired, skipped or deferred. Deferred slots are `owed` until they are fired or skipped in their turn.
"""

from typing import Any, Literal, NamedTuple

from pydantic import Field

from hermes_es.domain.jobspec import Policy, Task
from hermes_es.domain.machine import NEW, Changes, Event, Machine, Record, to
from hermes_es.domain.run import Source
from hermes_es.domain.schedule import Schedule

SkipReason = Literal["missed", "overlap", "paused", "edited", "removed", "already_run", "imported", "restored"]
Trouble = Literal["failed", "unknown", "overdue"]
_NO_SCHEDULE = Schedule.model_construct(kind="manual", text="manual", tz="UTC")
_NO_TASK = Task.model_construct()


class Owed(NamedTuple):
    slot: int
    attempt: int
    source: Source
    not_before: int


class Job(NamedTuple):
    id: str
    """The stream's id, which is opaque. Users know the job by `ref`."""
    opened: int = 0
    changed: int = 0
    version: int = 0
    status: str = NEW
    ref: str = ""
    folded_name: str = ""
    schedule: Schedule = _NO_SCHEDULE
    policy: Policy = Policy.model_construct()
    task: Task = _NO_TASK
    entry: str = ""
    """A digest of the jobs-file entry that was loaded last."""
    defined: int = 0
    """The position of the event that holds the present definition."""
    created_at: int = 0
    next_at: int | None = None
    moved_at: int = 0
    """What the clock said when `next_at` was set."""
    owed: tuple[Owed, ...] = ()
    owed_at: int | None = None
    fired: int = 0
    paused: int | None = None
    """The position of the event that paused it."""
    trouble: str | None = None
    troubles: int = 0
    alerted_at: int | None = None

    @property
    def name(self) -> str:
        return self.task.name or self.ref


def _owing(owed: tuple[Owed, ...]) -> Changes:
    return {"owed": owed, "owed_at": min((item.not_before for item in owed), default=None)}


def _moved(job: Job, next_at: int | None, record: Record) -> Changes:
    return {} if next_at == job.next_at else {"next_at": next_at, "moved_at": record.at}


class Definition(Event):
    folds_text = True
    schedule: Schedule
    policy: Policy
    task: Task = _NO_TASK
    entry: str = ""
    next_at: int | None = None
    fired: int = 0

    def changes(self, job: Job, record: Record) -> Changes:
        return {
            "ref": self.task.id or job.id,
            "folded_name": self.task.name.casefold(),
            "schedule": self.schedule,
            "policy": self.policy,
            "task": self.task,
            "entry": self.entry,
            "defined": record.position,
            "created_at": job.created_at or record.at,
            **_moved(job, self.next_at, record),
            "fired": self.fired,
        }


class JobCreated(Definition):
    topic = "job.created"
    private = ("task", "entry")


class JobEdited(Definition):
    topic = "job.edited"
    private = ("task", "entry", "edits")
    edits: dict[str, tuple[Any, Any]] = Field(default_factory=dict)
    """The old and the new value of each field that changed."""


class JobFired(Event):
    topic = "job.fired"
    slot: int
    attempt: int = 1
    source: Source = "schedule"
    owed: bool = False
    next_at: int | None = None

    def changes(self, job: Job, record: Record) -> Changes:
        if self.owed:
            return _owing(tuple(item for item in job.owed if item[:2] != (self.slot, self.attempt)))
        return {**_moved(job, self.next_at, record), "fired": job.fired + 1}


class JobSkipped(Event):
    """Slots `first` to `last` will not run. With `owed`, they are the deferred ones in that range."""

    topic = "job.skipped"
    reason: SkipReason
    first: int
    last: int
    count: int
    owed: bool = False
    next_at: int | None = None
    rule: str | None = None
    lateness: int | None = None
    grace: int | None = None

    def changes(self, job: Job, record: Record) -> Changes:
        if self.owed:
            return _owing(tuple(item for item in job.owed if not self.first <= item.slot <= self.last))
        return _moved(job, self.next_at, record)


class JobDeferred(Event):
    """These slots will run as soon as there is room."""

    topic = "job.deferred"
    source: Literal["catch_up", "overlap", "backfill", "retry"]
    slots: tuple[int, ...]
    attempt: int = 1
    not_before: int = 0
    next_at: int | None = None

    def changes(self, job: Job, record: Record) -> Changes:
        owed = _owing((*job.owed, *(Owed(slot, self.attempt, self.source, self.not_before) for slot in self.slots)))
        if self.source in ("backfill", "retry"):
            return owed
        return {**owed, **_moved(job, self.next_at, record), "fired": job.fired + len(self.slots)}


class JobPaused(Event):
    topic = "job.paused"
    private = ("note",)
    by_file: bool = False
    note: str = ""

    def changes(self, job: Job, record: Record) -> Changes:
        return {"paused": record.position}


class JobResumed(Event):
    topic = "job.resumed"
    next_at: int | None = None

    def changes(self, job: Job, record: Record) -> Changes:
        return {**_moved(job, self.next_at, record), "paused": None}


class JobHeld(Event):
    """It is mirrored from a Hermes that may still be running it."""

    topic = "job.held"


class JobActivated(Event):
    topic = "job.activated"


class JobCompleted(Event):
    topic = "job.completed"


class JobErrored(Event):
    """Its next time cannot be computed."""

    topic = "job.errored"
    error: str

    def changes(self, job: Job, record: Record) -> Changes:
        return {"next_at": None}


class JobRemoved(Event):
    topic = "job.removed"

    def changes(self, job: Job, record: Record) -> Changes:
        return {"next_at": None, "paused": None}


class JobTroubled(Event):
    """Something went wrong. Unless `alerted`, it was folded into an earlier alert."""

    topic = "job.troubled"
    trouble: Trouble
    alerted: bool

    def changes(self, job: Job, record: Record) -> Changes:
        alerted_at = record.at if self.alerted else job.alerted_at
        return {"trouble": self.trouble, "troubles": job.troubles + 1, "alerted_at": alerted_at}


class JobRecovered(Event):
    topic = "job.recovered"

    def changes(self, job: Job, record: Record) -> Changes:
        return {"trouble": None, "troubles": 0, "alerted_at": None}


class JobForgotten(Event):
    topic = "job.forgotten"

    def changes(self, job: Job, record: Record) -> Changes:
        return {"ref": job.id, "folded_name": "", "task": _NO_TASK, "entry": ""}


_NEWS = (JobTroubled, JobRecovered)
JOB = Machine(
    "job",
    Job,
    {
        NEW: to(scheduled=[JobCreated]),
        "scheduled": to(
            scheduled=[JobEdited, JobFired, JobSkipped, JobDeferred, JobResumed, *_NEWS],
            paused=[JobPaused],
            held=[JobHeld],
            completed=[JobCompleted],
            error=[JobErrored],
            removed=[JobRemoved],
        ),
        "paused": to(
            paused=[JobEdited, JobSkipped, JobDeferred, *_NEWS],
            scheduled=[JobResumed],
            held=[JobHeld],
            removed=[JobRemoved],
        ),
        "held": to(held=[JobEdited, JobSkipped, JobPaused, JobResumed], scheduled=[JobActivated], removed=[JobRemoved]),
        "completed": to(completed=_NEWS, scheduled=[JobEdited, JobDeferred], removed=[JobRemoved]),
        "error": to(error=[JobSkipped, *_NEWS], scheduled=[JobEdited, JobResumed], removed=[JobRemoved]),
        "removed": to(scheduled=[JobCreated], forgotten=[JobForgotten]),
        "forgotten": {},
    },
)
