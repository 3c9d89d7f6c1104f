"""The usual misconfigurations. Each check yields its findings, as sentences that say what to do."""

import os
import shutil
from collections.abc import Callable, Iterator
from ipaddress import ip_address

from hermes_es.adapters.library import Library
from hermes_es.api.connection import Connection
from hermes_es.api.jobs import JobReport
from hermes_es.api.report import Report
from hermes_es.api.wiring import Wiring
from hermes_es.domain.delivery import resolve
from hermes_es.domain.errors import Invalid
from hermes_es.domain.times import MINUTE, micros, show_duration
from hermes_es.settings import MIB
from hermes_es.settings.agent import KINDS
from hermes_es.store import log
from projections import outbox

_LEAST_FREE_BYTES = 200 * MIB
_SENDER_SETTINGS = {
    "telegram": "telegram.token",
    "discord": "discord.token",
    "webhook": "[webhooks]",
    "apprise": "[apprise]",
}


class Check(Report):
    name: str
    findings: list[str]


def home(es: Connection) -> Iterator[str]:
    folder = es.wiring.home
    if folder.stat().st_mode & 0o077:
        yield f"Other users can look into the home. Run: chmod 700 {folder}"
    if (free := shutil.disk_usage(folder).free) < _LEAST_FREE_BYTES:
        yield f"Only {free // MIB} MiB are free on the home's disk. Once it is full, nothing can be recorded."


def clock(es: Connection) -> Iterator[str]:
    with es.wiring.store.read() as db:
        ahead = db.record(db.position, log.NO_TEXT).at - db.now if db.position else 0
    if ahead > MINUTE:
        yield f"The last event is {show_duration(ahead)} in the future. Check the clock."


def scheduler(es: Connection) -> Iterator[str]:
    health = es.recovery.health()
    yield from health.problems
    if health.paused:
        yield "All jobs are paused. `cron resume --all` undoes that."


def programs(es: Connection) -> Iterator[str]:
    settings = es.wiring.settings
    for program in (*settings.agent.command[:1], *settings.agent.hermes_command[:1]):
        if not shutil.which(program):
            yield f"The agent's program {program!r} is not on PATH, or cannot be executed."


def jobs(es: Connection) -> Iterator[str]:
    for job in es.jobs.list():
        if job.next_run_at:
            yield from (f"Job {job.name}: {lack}." for lack in lacks(es.wiring, job))


def lacks(wiring: Wiring, job: JobReport) -> Iterator[str]:
    """What would keep a job from doing its work."""
    library, settings = Library(wiring.home), wiring.settings
    try:
        if job.script:
            library.script(job.script, job.workdir)
        elif job.workdir:
            library.folder(job.workdir)
    except Invalid as error:
        yield str(error)
    yield from (f"there is no skills/{name}/SKILL.md in the home" for name in job.skills if library.skill(name) is None)
    has_agent = any(getattr(settings.agent, kind) for kind in KINDS)
    if (job.prompt or job.skills or job.script) and not job.no_agent and not has_agent:
        yield "no agent is configured; see [agent] in config.toml"
    targets = resolve(
        (*job.deliver, *job.failure_deliver, *settings.alerts.deliver), job.origin, settings.delivery.home
    )
    for platform in sorted({target.platform for target in targets if not settings.reaches(target.platform)}):
        setting = _SENDER_SETTINGS.get(platform, "hermes_send.platforms")
        yield f"no sender is configured for {platform}; set {setting} in config.toml"


def delivery(es: Connection) -> Iterator[str]:
    send = es.wiring.settings.hermes_send
    if send.platforms and not shutil.which(send.command[0]):
        yield f"hermes_send.command {send.command[0]!r} is not on PATH."
    with es.wiring.store.read() as db:
        held = sum(unsent.status == "held" for unsent in outbox.unsent(db))
    if held:
        yield f"A restore is holding {held} deliveries. Run `outbox release --all` or `outbox drop --all`."


def network(es: Connection) -> Iterator[str]:
    settings = es.wiring.settings
    if not _is_loopback(settings.http.host):
        yield f"http.host is {settings.http.host}, and the API has no TLS: its token travels in the clear."
    if settings.telegram.allowed_users and not settings.telegram.token:
        yield "telegram.allowed_users is set, but telegram.token is not, so there is no bot."
    if (settings.chronos.callback_url or settings.chronos.token) and settings.chronos.unset:
        yield f"Chronos is half set up: it lacks {settings.chronos.unset}."


def timeouts(es: Connection) -> Iterator[str]:
    liveness = es.wiring.settings.liveness
    for name in ("HERMES_CRON_TIMEOUT", "HERMES_CRON_SCRIPT_TIMEOUT"):
        try:
            float(os.environ.get(name) or 0)
        except ValueError:
            yield f"{name} is not a number of seconds, so it is ignored."
    if (bound := liveness.patience().bound) and bound <= 2 * micros(liveness.stamp_seconds):
        yield "liveness.stamp_seconds is too close to the bound on silence: busy work could be taken for wedged."


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


CHECKS: tuple[Callable[[Connection], Iterator[str]], ...] = (
    home,
    clock,
    scheduler,
    programs,
    jobs,
    delivery,
    network,
    timeouts,
)


def examine(es: Connection) -> list[Check]:
    return [Check(name=check.__name__, findings=list(check(es))) for check in CHECKS]
