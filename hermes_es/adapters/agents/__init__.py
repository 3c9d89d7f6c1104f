"""Agents, and choosing the one that the settings name."""

from hermes_es.adapters.agents.command import CommandAgent
from hermes_es.adapters.agents.function import NamedFunctionAgent
from hermes_es.adapters.agents.hermes_cli import HermesCliAgent
from hermes_es.domain.run import Outcome
from hermes_es.ports import Activity, Agent, Request
from hermes_es.settings import Settings


def configured_agent(settings: Settings) -> Agent:
    agent = settings.agent
    if agent.command:
        return CommandAgent(agent.command)
    if agent.function:
        return NamedFunctionAgent(agent.function)
    if agent.hermes_command:
        return HermesCliAgent(agent)
    if agent.openai_url or agent.hermes_url:
        from hermes_es.adapters.agents.endpoint import OpenAIAgent  # only these need httpx
        from hermes_es.adapters.agents.hermes_api import HermesApiAgent

        return HermesApiAgent(settings) if agent.hermes_url else OpenAIAgent(settings, agent.openai_url)
    return no_agent


async def no_agent(request: Request, activity: Activity) -> Outcome:
    error = 'no agent is configured: put command = ["my-agent"] under [agent] in config.toml in the home'
    return Outcome(reason="no_agent", error=error)
