"""Hermes Agent, as one `hermes chat -Q` for each turn.

Hermes names its session only as it exits, and later turns resume that name. Where there is none, or Hermes has lost
it, the earlier turns come from the log.
"""

import re

from hermes_es.adapters.agents.memory import earlier_turns
from hermes_es.domain.errors import TooLarge
from hermes_es.domain.notices import join
from hermes_es.domain.run import Outcome
from hermes_es.ports import Activity, Exit, Launch, Request
from hermes_es.settings.agent import Agent

_PROMPT_BYTES = 131_000  # it is one argument, and Linux allows each 128 KiB
_RECAP_CHARACTERS = 20_000


class HermesCliAgent:
    def __init__(self, settings: Agent) -> None:
        self._settings = settings

    async def __call__(self, request: Request, activity: Activity) -> Outcome:
        if request.agent_session:
            exit = await self._chat(request, request.prompt, activity, f"--resume={request.agent_session}")
            if not (exit.code and re.search(r"^Session not found", exit.stderr, re.MULTILINE)):
                return _outcome(exit)
        turns = await earlier_turns(request, min(self._settings.history_characters, _RECAP_CHARACTERS))
        recap = [f"[Earlier, the user wrote:]\n{asked}\n[You replied:]\n{reply}" for asked, reply in turns]
        return _outcome(await self._chat(request, join(*recap, request.prompt), activity))

    async def _chat(self, request: Request, prompt: str, activity: Activity, *options: str) -> Exit:
        prompt = prompt.replace("\0", "\ufffd")
        if len(prompt.encode()) > _PROMPT_BYTES:
            raise TooLarge(f"the prompt is over the {_PROMPT_BYTES} bytes that `hermes chat` can be given")
        model = [f"--model={name}" for name in [request.model or self._settings.model] if name]
        argv = [*self._settings.hermes_command, "chat", "-Q", "--source=tool", *model, *options, f"--query={prompt}"]
        return await activity.run(Launch(argv, cwd=request.workdir))


def _outcome(exit: Exit) -> Outcome:
    """Hermes prints a model's failure on stdout, and ends stderr with the session's id either way."""
    stderr, named, session = f"\n{exit.stderr}".rpartition("\nsession_id: ")
    stderr, reply = (stderr if named else exit.stderr).strip(), exit.stdout.strip()
    if exit.code:
        return Exit(exit.code, "", join(stderr, reply)).outcome("Hermes")
    return Outcome(output=reply, stderr=stderr, exit_code=0, agent_session=session.split()[0] if named else None)
