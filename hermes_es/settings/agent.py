"""Settings of the agent."""

import re
import shlex
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from hermes_es.domain.jobspec import Seconds
from hermes_es.settings.table import BaseUrl, Bearer, Count, Table

KINDS = ("command", "function", "openai_url", "hermes_url", "hermes_command")
Argv = Annotated[tuple[str, ...], BeforeValidator(lambda argv: shlex.split(argv) if isinstance(argv, str) else argv)]
Endpoint = Annotated[BaseUrl, AfterValidator(lambda url: url.rstrip("/"))]


def _function(text: str) -> str:
    if text and not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise ValueError("it must be like my_module:my_function")
    return text


class Agent(Table):
    command: Argv = ()
    """A program that reads the prompt on stdin and writes the reply on stdout."""
    function: Annotated[str, AfterValidator(_function)] = ""
    """A Python callable, as `module:function`."""
    openai_url: Endpoint = ""
    """What comes before /chat/completions at an OpenAI-compatible endpoint."""
    hermes_url: Endpoint = ""
    """Hermes Agent's API server."""
    hermes_command: Argv = ()
    """What comes before `chat -Q` on Hermes Agent's command line."""

    model: str = ""
    """A job's own model wins."""
    api_key: Bearer | None = None
    """For `openai_url` and `hermes_url`."""
    system_prompt: str = ""
    """Sent first in each request to an endpoint."""
    history_characters: Count = 100_000
    """How much of the earlier turns is sent along. More than the model's window, and a long session only fails."""
    retry_seconds: Seconds = 30
    """How long to keep asking an endpoint that is down or busy, and so has not begun."""
    tool_seconds: Seconds = 3600
    """How long a tool call that Hermes has open counts as activity. 0 is unlimited."""

    @model_validator(mode="after")
    def _is_one_agent(self) -> Self:
        if len(kinds := [kind for kind in KINDS if getattr(self, kind)]) > 1:
            raise ValueError(f"only one kind of agent may be set, but there are {' and '.join(kinds)}")
        if self.openai_url and not self.model:
            raise ValueError("openai_url needs a model")
        if self.hermes_url and not self.api_key:
            raise ValueError("hermes_url needs an api_key: the API_SERVER_KEY in Hermes's .env")
        return self
