"""Hermes Agent, through its API server.

Hermes keeps the transcript under an id that the caller chooses. That is the session's own id, which is in the log
before the first request, so a turn that was killed finds its transcript again and a reset starts an empty one.
"""

import asyncio
import re

import httpx

from hermes_es.adapters.agents.endpoint import OpenAIAgent
from hermes_es.adapters.agents.stream import Completion
from hermes_es.domain.errors import TooLarge
from hermes_es.domain.run import Outcome
from hermes_es.ports import Activity, Request
from hermes_es.settings import Settings

_MESSAGE_CHARACTERS = 65_536  # Hermes drops the rest without a word
_LOOK_SECONDS = 0.25


class HermesApiAgent(OpenAIAgent):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, settings.agent.hermes_url.removesuffix("/v1") + "/v1")

    async def __call__(self, request: Request, activity: Activity) -> Outcome:
        if len(request.prompt) > _MESSAGE_CHARACTERS:
            raise TooLarge(f"the prompt is over the {_MESSAGE_CHARACTERS} characters that Hermes's API server reads")
        # A run's id holds its job's, which may be anything; Hermes uses it in file names. The end is what is unique.
        session = request.agent_session or re.sub(r"[^A-Za-z0-9_-]", "_", request.session_id)[-128:]
        outcome = await self._ask(request, [], {"X-Hermes-Session-Id": session}, activity)
        return outcome.model_copy(update={"agent_session": session})

    def _is_queue(self, refusal: Outcome) -> bool:
        """Hermes takes ten requests at once, and answers 429 to the rest."""
        return refusal.reason == "http_429"

    async def _follow(self, response: httpx.Response, completion: Completion, activity: Activity) -> None:
        vouching = asyncio.create_task(self._vouch_for_tools(completion, activity))
        try:
            await super()._follow(response, completion, activity)
        finally:
            vouching.cancel()

    async def _vouch_for_tools(self, completion: Completion, activity: Activity) -> None:
        """Hermes says nothing while a tool runs. That is not idleness, until the call is older than `tool_seconds`."""
        limit, opened = self._settings.tool_seconds, dict[str, float]()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            now = asyncio.get_running_loop().time()
            opened = {call: opened.get(call, now) for call in completion.tools}
            if any(not limit or now - since < limit for since in opened.values()):
                activity.touch()
