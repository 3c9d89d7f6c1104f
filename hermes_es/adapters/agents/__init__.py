"""Agents, and choosing the one that the settings name."""

from hermes_es.adapters.agents.command import CommandAgent
from hermes_es.domain.run import Outcome
from hermes_es.ports import Activity, Agent, Request
from hermes_es.settings import Settings


def configured_agent(settings: Settings) -> Agent:
    if settings.agent.command:
        return CommandAgent(settings.agent.command)
    return no_agent


async def no_agent(request: Request, activity: Activity) -> Outcome:
    error = 'no agent is configured: put command = ["my-agent"] under [agent] in config.toml in the home'
    return Outcome(reason="no_agent", error=error)
