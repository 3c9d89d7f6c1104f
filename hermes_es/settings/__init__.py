"""Settings: `config.toml` in the home, overridden by `HERMES_ES_<TABLE>__<KEY>`."""

import math
import os
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, Field, SecretStr, ValidationError

from hermes_es.domain.errors import Invalid, explain
from hermes_es.domain.jobspec import Seconds, Task
from hermes_es.domain.liveness import Patience
from hermes_es.domain.reset import ResetPolicy
from hermes_es.domain.times import zone
from hermes_es.domain.turns import QueueMode
from hermes_es.home import CONFIG_FILE
from hermes_es.settings.agent import Agent
from hermes_es.settings.delivery import Alerts, Delivery, Platforms
from hermes_es.settings.http import Chronos, Http
from hermes_es.settings.table import Count, Positive, Table

MIB = 1024 * 1024
PREFIX = "HERMES_ES_"
CHILD_VARIABLES = ("HOME", "SESSION_ID", "SESSION_KEY", "JOB_ID", "RUN_ID", "WORK_ID", "SCHEDULED_FOR", "MODEL")
"""What follows the prefix in variables that are not settings. A job is given these, and may call hermes-es itself."""


class Liveness(Table):
    inactivity_seconds: Seconds = 600
    """An agent that is idle this long fails. 0 is unlimited."""
    script_seconds: Seconds = 3600
    """The same for scripts and commands."""
    floor_seconds: Seconds = 7200
    """The least silence after which a live owner loses its claim. Too low, and a stalled host loses good runs."""
    stamp_seconds: Positive = 60
    """How often busy work records its progress. Each stamp is an event."""

    @property
    def look_seconds(self) -> float:
        return min(5, self.stamp_seconds)

    def patience(self, task: Task | None = None, idle_timeout: float | None = None) -> Patience:
        """The limits for a job's run, or with no task for a turn."""
        inactivity = self.inactivity_seconds if idle_timeout is None else idle_timeout
        script = self.script_seconds if idle_timeout is None else idle_timeout
        return _patience(
            self.floor_seconds,
            inactivity if task is None or task.uses_agent else None,
            script if task is not None and task.uses_script else None,
        )


@lru_cache(maxsize=256)
def _patience(floor: float, inactivity: float | None, script: float | None) -> Patience:
    return Patience(floor=floor, inactivity=inactivity, script=script)


class Scheduler(Table):
    max_parallel: Annotated[int, Field(ge=0)] = 128
    """Scheduled runs at once on each node. 0 is unlimited."""
    overdue_seconds: Positive = 60
    """A job whose slot has waited this long is shown as OVERDUE."""


class SessionReset(ResetPolicy):
    by_platform: dict[str, ResetPolicy] = Field(default_factory=dict)
    """Replaces the whole policy on one platform."""
    by_type: dict[str, ResetPolicy] = Field(default_factory=dict)
    """The same for a chat type, such as `group`. A platform's policy wins."""
    notify_exclude_platforms: tuple[str, ...] = ("api_server", "webhook")
    """Their users are not told of resets."""

    @cached_property
    def default(self) -> ResetPolicy:
        return ResetPolicy(**self.model_dump(include=set(ResetPolicy.model_fields)))

    def policy(self, platform: str, chat_type: str) -> ResetPolicy:
        """The platform's override, else the chat type's, else the default. The winner is used whole."""
        policy = self.by_platform.get(platform) or self.by_type.get(chat_type) or self.default
        return policy.model_copy(update={"notify": False}) if platform in self.notify_exclude_platforms else policy


class Sessions(Table):
    group_sessions_per_user: bool = True
    """In a group, each person has a session."""
    thread_sessions_per_user: bool = False
    """The same in a thread."""
    profile: str | None = None
    """Stands in session keys in place of `main`."""


class Queue(Table):
    mode: QueueMode = "latest"
    """latest, fifo or interrupt."""
    max_parallel: Count = 128
    """Turns at once on each node."""


class Recovery(Table):
    recent_seconds: Seconds = 120
    """A session that was active this long before a crash is marked."""
    max_restarts: Count = 3
    """So many restarts in a row in one turn suspend its session."""
    drain_seconds: Seconds = 30
    """How long a stop waits for work that is going."""


class Cluster(Table):
    lease_seconds: Positive = 30
    """How long a node on PostgreSQL may go unheard. Too low, and a pause costs it its runs."""


class Limits(Table):
    message_bytes: Count = MIB
    """For a message, and for a job's prompt."""
    waiting_messages: Count = 1000
    """In one session."""
    jobs_file_bytes: Count = 64 * MIB
    """For `cron import` and `serve --jobs`."""
    jobs: Count = 100_000
    """Removed ones do not count."""
    output_bytes: Annotated[int, Field(ge=64)] = 16 * MIB
    """Past this, a run's output keeps its head and its tail."""
    lock_seconds: Positive = 30
    """How long a command waits for the write lock."""


class Settings(Platforms):
    timezone: Annotated[str, AfterValidator(lambda name: zone(name).key)] | None = None
    """An IANA zone, for new jobs, daily resets and tables. By default the host's."""
    store: SecretStr | None = None
    """A `postgresql://` URL. By default SQLite, in the home."""
    http: Http = Http.model_construct()
    agent: Agent = Agent.model_construct()
    liveness: Liveness = Liveness.model_construct()
    scheduler: Scheduler = Scheduler.model_construct()
    session_reset: SessionReset = SessionReset.model_construct()
    sessions: Sessions = Sessions.model_construct()
    queue: Queue = Queue.model_construct()
    recovery: Recovery = Recovery.model_construct()
    cluster: Cluster = Cluster.model_construct()
    chronos: Chronos = Chronos.model_construct()
    delivery: Delivery = Delivery.model_construct()
    alerts: Alerts = Alerts.model_construct()
    limits: Limits = Limits.model_construct()

    @cached_property
    def tz(self) -> str:
        if self.timezone:
            return self.timezone
        import tzlocal  # only needed where no zone is set

        try:
            return zone(tzlocal.get_localzone_name() or "UTC").key
        except (LookupError, ValueError) as error:
            raise Invalid(f"cannot name this host's time zone ({error}); set `timezone` in config.toml") from None


def load_settings(home: Path, environ: Mapping[str, str] = os.environ) -> Settings:
    path = home / CONFIG_FILE
    try:
        values = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    except (ValueError, OSError) as error:
        raise Invalid(f"cannot read {path}: {error}") from None
    overrides = {**_hermes_variables(environ), **_own_variables(environ)}
    for (*tables, key), (_, value) in overrides.items():
        table = values
        for name in tables:
            table = table.setdefault(name, {}) if isinstance(table, dict) else table
        if isinstance(table, dict):
            table[key] = value
    try:
        return Settings.model_validate(values) if values else Settings.model_construct()
    except ValidationError as error:
        places = {
            next((name for keys, (name, _) in overrides.items() if keys[: len(bad["loc"])] == bad["loc"]), str(path))
            for bad in error.errors()
        }
        hints = "".join(_hint(bad["loc"]) for bad in error.errors() if bad["type"] == "extra_forbidden")
        raise Invalid(f"bad setting in {' and '.join(sorted(places))}: {explain(error)}{hints}") from None


def _hint(keys: Sequence[str | int]) -> str:
    """For an unknown key that is nearly one of its table's."""
    from difflib import get_close_matches  # not on the way of every command

    table: Any = Settings
    for key in keys[:-1]:
        table = getattr(getattr(table, "model_fields", {}).get(key), "annotation", None)
    near = get_close_matches(str(keys[-1])[:80], getattr(table, "model_fields", ()), 1)
    return "".join(f"; did you mean {name}?" for name in near)


Overrides = dict[tuple[str, ...], tuple[str, Any]]


def _own_variables(environ: Mapping[str, str]) -> Overrides:
    overrides: Overrides = {}
    for name, text in environ.items():
        if name.startswith(PREFIX) and (key := name.removeprefix(PREFIX)) not in CHILD_VARIABLES:
            try:
                value = orjson.loads(text) if text.startswith(("[", "{")) else text
            except orjson.JSONDecodeError as error:
                raise Invalid(f"bad setting in {name}: a list or a table is written as JSON ({error})") from None
            overrides[tuple(key.lower().split("__"))] = (name, value)
    return overrides


def _hermes_variables(environ: Mapping[str, str]) -> Overrides:
    """Hermes's variables keep its rule: one that is not a number is ignored, and a negative one is unlimited."""
    overrides: Overrides = {}
    for name, keys in {
        "HERMES_CRON_TIMEOUT": ("liveness", "inactivity_seconds"),
        "HERMES_CRON_SCRIPT_TIMEOUT": ("liveness", "script_seconds"),
        "HERMES_CRON_MAX_PARALLEL": ("scheduler", "max_parallel"),
    }.items():
        with suppress(KeyError, ValueError):
            number = float(environ[name])
            overrides[keys] = (name, number if math.isfinite(number) and number > 0 else 0)
    for name, text in environ.items():
        if name == "HERMES_TIMEZONE" and text:
            overrides[("timezone",)] = (name, text)
        elif name in ("TELEGRAM_BOT_TOKEN", "DISCORD_BOT_TOKEN") and text:
            overrides[name.partition("_")[0].lower(), "token"] = (name, text)
        elif name.endswith("_HOME_CHANNEL") and text:
            overrides["delivery", "home", name.removesuffix("_HOME_CHANNEL").lower()] = (name, text)
    return overrides
