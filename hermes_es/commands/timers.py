"""What an agent asks of the timer."""

from datetime import UTC

from hermes_es.domain import timer as rules
from hermes_es.domain.errors import Invalid, TooLarge
from hermes_es.domain.machine import derive_id
from hermes_es.domain.timer import Timer, TimerArmed
from hermes_es.domain.times import read_timestamp
from hermes_es.settings import Settings
from hermes_es.store.transaction import Transaction
from projections import timers
from projections.timers import TIMERS


def may_call(settings: Settings, agent: str, url: str) -> bool:
    return url.rstrip("/") in (known.rstrip("/") for known in settings.chronos.timer.agents[agent].callback_urls)


def provision(tx: Transaction, agent: str, job_id: str, fire_at: str, callback_url: str) -> Timer:
    """Arm the one timer of this agent's job. A time that has passed is called at once."""
    if not may_call(tx.settings, agent, callback_url):
        raise Invalid(f"agent_callback_url: it is not among chronos.timer.agents.{agent}.callback_urls")
    due_at = read_timestamp(fire_at, UTC)
    armed = TimerArmed(
        agent=agent, job_id=job_id, fire_at=fire_at, callback_url=callback_url, schedule_id=tx.token(), due_at=due_at
    )
    id, limit = _stream(agent, job_id), tx.settings.limits.jobs
    if tx.get(TIMERS, id):
        tx.decide(TIMERS, id, rules.arm, armed, tx.now)
        return tx.need(TIMERS, id)
    if tx.position > limit and timers.armed_count(tx, agent) > limit:  # one more is for an agent's own wake-up
        raise TooLarge(f"an agent may have timers for {limit} jobs (limits.jobs)")
    return tx.append(TIMERS, id, armed)


def cancel(tx: Transaction, agent: str, job_id: str) -> None:
    if timer := tx.get(TIMERS, _stream(agent, job_id)):
        tx.decide(TIMERS, timer.id, rules.cancel)


def _stream(agent: str, job_id: str) -> str:
    return derive_id("timer", agent, job_id)
