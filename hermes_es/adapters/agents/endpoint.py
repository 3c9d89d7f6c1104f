"""An agent that is an OpenAI-compatible endpoint. It remembers nothing: the log is its memory."""

import asyncio
import json
import logging
import ssl
from collections.abc import Mapping
from contextlib import aclosing
from functools import cached_property
from typing import Any

import httpx
from pydantic import ValidationError

from hermes_es.adapters.agents.memory import earlier_turns
from hermes_es.adapters.agents.stream import Completion, events
from hermes_es.domain.errors import TooLarge
from hermes_es.domain.run import Outcome
from hermes_es.ports import Activity, Request
from hermes_es.settings import Settings

logger = logging.getLogger("hermes_es")
_TIMEOUT = httpx.Timeout(None, connect=10)  # silence is the watchdog's to judge
_NOT_BEGUN = ("unreachable", "http_429", "http_503")
_ERROR_CHARACTERS = 2000


class OpenAIAgent:
    def __init__(self, settings: Settings, url: str) -> None:
        self._settings = settings.agent
        self._limit = settings.limits.output_bytes
        self._url = f"{url}/chat/completions"
        self._key = self._settings.api_key.get_secret_value() if self._settings.api_key else ""

    async def __call__(self, request: Request, activity: Activity) -> Outcome:
        earlier = [
            {"role": role, "content": text}
            for turn in await earlier_turns(request, self._settings.history_characters)
            for role, text in zip(("user", "assistant"), turn, strict=True)
        ]
        return await self._ask(request, earlier, {}, activity)

    async def _ask(
        self, request: Request, earlier: list[dict[str, str]], headers: Mapping[str, str], activity: Activity
    ) -> Outcome:
        """A request is made again only if the endpoint cannot have begun on it."""
        system = [{"role": "system", "content": text} for text in [self._settings.system_prompt] if text]
        body = {
            "model": request.model or self._settings.model,
            "messages": [*system, *earlier, {"role": "user", "content": request.prompt}],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        headers = {**headers, **({"Authorization": f"Bearer {self._key}"} if self._key else {})}
        await activity.begin()
        now, pause = asyncio.get_running_loop().time, 0.25
        deadline = now() + self._settings.retry_seconds
        async with httpx.AsyncClient(headers=headers, timeout=_TIMEOUT, verify=self._tls) as client:
            while True:
                outcome = await self._attempt(client, body, activity)
                if outcome.reason not in _NOT_BEGUN or (now() + pause > deadline and not self._is_queue(outcome)):
                    return outcome
                if pause == 1:  # once, and not for a blip
                    logger.warning("%s; trying again", outcome.error.replace("\n", ": "))
                await asyncio.sleep(pause)
                pause = min(pause * 2, 5)

    def _is_queue(self, refusal: Outcome) -> bool:
        """Whether to wait out this refusal for as long as the watchdog allows."""
        return False

    async def _attempt(self, client: httpx.AsyncClient, body: dict[str, Any], activity: Activity) -> Outcome:
        """The first line of an error may reach a chat, so it has neither the address nor the endpoint's own words."""
        try:
            async with client.stream("POST", self._url, json=body) as response:
                outcome = await self._read(response, activity)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            outcome = Outcome(reason="unreachable", error=f"the agent cannot be reached\n{self._url}: {error!r}")
        except httpx.HTTPError as error:
            outcome = Outcome(reason="cut_short", error=f"the agent's answer broke off before its end\n{error!r}")
        except (json.JSONDecodeError, UnicodeError, LookupError, AttributeError, TypeError, ValidationError) as error:
            outcome = Outcome(reason="agent_error", error=f"the agent's answer is not a chat completion\n{error!r}")
        problem = outcome.error.replace(self._key, "[api_key]") if self._key else outcome.error
        return outcome.model_copy(update={"error": problem[:_ERROR_CHARACTERS]})

    async def _read(self, response: httpx.Response, activity: Activity) -> Outcome:
        completion = Completion(activity, self._limit)
        if response.is_success and "text/event-stream" in response.headers.get("content-type", ""):
            await self._follow(response, completion, activity)
            return completion.outcome()
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > self._limit:
                raise TooLarge(f"the agent sent a response of over {self._limit} bytes (limits.output_bytes)")
        if not response.is_success:
            error = f"the agent answered HTTP {response.status_code}\n{body.decode(errors='replace')}"
            return Outcome(reason=f"http_{response.status_code}", error=error)
        completion.add(b"", bytes(body))  # some endpoints do not stream, and some report a failure this way
        completion.ended = True
        return completion.outcome()

    async def _follow(self, response: httpx.Response, completion: Completion, activity: Activity) -> None:
        async with aclosing(events(response.aiter_bytes(), self._limit)) as stream:
            async for name, data in stream:
                completion.add(name, data)
                if completion.closed:
                    return

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """Loading the certificates is most of the cost of a client."""
        return httpx.create_ssl_context()
