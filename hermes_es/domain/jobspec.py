"""What a job is: its policy, which is public, and its task, which can be erased."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, field_validator, model_validator

from hermes_es.domain.address import Address, Label, read_target
from hermes_es.domain.errors import validated
from hermes_es.domain.machine import Value, derive_id
from hermes_es.domain.schedule import Schedule

CatchUp = Literal["once", "skip", "all"]
Overlap = Literal["skip", "queue", "allow"]
Seconds = Annotated[float, Field(ge=0, le=1e9)]
Argument = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=100_000)]
"""Text that the system can hand to a process."""
Text = Annotated[str, StringConstraints(max_length=2**31)]
"""Any constraint makes pydantic refuse half of a surrogate pair, which JSON can hold and UTF-8 cannot."""


def on_one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\s]+", " ", text).strip()


def _listed(value: object) -> object:
    """One string of comma-separated names stands for the list of them."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return () if value is None else value


def _targets(targets: tuple[str, ...]) -> tuple[str, ...]:
    for target in targets:
        read_target(target)
    return targets


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in names if name.strip()))


Names = Annotated[tuple[Label, ...], BeforeValidator(_listed), AfterValidator(_distinct)]
Targets = Annotated[Names, AfterValidator(_targets)]


class Policy(Value):
    repeat: Annotated[int, Field(ge=1, le=10**12)] | None = None
    """How many slots run before the job is completed. None is unlimited."""
    catch_up: CatchUp = "once"
    overlap: Overlap = "skip"
    retries: Annotated[int, Field(ge=0, le=100)] = 0
    retry_delay: Seconds = 60
    """The wait before the first retry. It doubles each time."""
    idle_timeout: Seconds | None = None
    """Replaces the script or inactivity timeout. 0 is unlimited."""
    max_runtime: Seconds | None = None


class Task(Value):
    id: Label = ""
    name: Label = ""
    prompt: Text = ""
    command: Argument = ""
    skills: Names = ()
    script: Label = ""
    no_agent: bool = False
    workdir: Argument = ""
    context_from: Names = ()
    model: Label = ""
    deliver: Targets = ()
    failure_deliver: Targets = ()
    """Where alerts go, if not to `deliver`."""
    origin: Address | None = None
    extra: dict[str, Any] = Field(default_factory=dict)
    """Keys of a Hermes job that mean nothing here. They are kept for export."""

    @property
    def uses_agent(self) -> bool:
        return not self.command and not self.no_agent

    @property
    def uses_script(self) -> bool:
        return bool(self.command or self.script)


class JobSpec(Task, Policy):
    """A job as a user gives it."""

    schedule: Text
    tz: Text | None = None

    @field_validator("id")
    @classmethod
    def _fits_in_a_url(cls, id: str) -> str:
        """Not a rule of `Task`, which must read whatever the log holds."""
        if id in (".", ".."):
            raise ValueError("it cannot be . or .., which no URL can hold as a part of its path")
        return id

    @model_validator(mode="after")
    def _has_one_kind_of_work(self) -> Self:
        if self.command and (self.script or self.skills or self.prompt.strip()):
            raise ValueError("a job with a command cannot also have a prompt, a skill or a script")
        if self.no_agent and not self.uses_script:
            raise ValueError("no_agent needs a script")
        if not (self.uses_script or self.skills or self.prompt.strip() or self.schedule == "manual"):
            raise ValueError("a job needs a prompt, a skill, a script or a command")
        return self

    def split(self) -> tuple[Policy, Task]:
        given = {field: self.__dict__[field] for field in self.model_fields_set}
        policy, task = (
            {field: given[field] for field in given.keys() & kind.__pydantic_fields__} for kind in (Policy, Task)
        )
        return validated(Policy, policy), validated(Task, task)

    @classmethod
    def fields_of(cls, schedule: Schedule, policy: Policy, task: Task) -> dict[str, Any]:
        return {**policy.model_dump(), **task.model_dump(), "schedule": schedule.text, "tz": schedule.tz}

    @property
    def default_name(self) -> str:
        words = (self.prompt.strip() or "".join(self.skills[:1]) or self.script or self.command)[:200]
        return on_one_line(words)[:50].strip()


class Entry(Value):
    """A job as a jobs file gives it: the spec, and how far it had got wherever it ran before."""

    spec: JobSpec
    schedule: Schedule | None = None
    """Given where the file holds a schedule that was already read, which keeps its meaning."""
    next_at: int | None = None
    fired: Annotated[int, Field(ge=0, le=10**12)] = 0
    paused: bool = False
    paused_reason: Text = ""

    def digest(self) -> str:
        """Tells whether the entry has changed since it was loaded. It covers the job's id."""
        read = self.schedule and self.schedule.model_dump(exclude={"anchor"} if self.schedule.every else None)
        return derive_id(self.spec.model_dump_json(exclude_defaults=True), read, self.paused)
