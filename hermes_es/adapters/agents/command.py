"""An agent that is a program: the prompt on stdin, the reply on stdout, and exit code 0."""

from collections.abc import Sequence

from hermes_es.domain.run import Outcome
from hermes_es.ports import Activity, Launch, Request


class CommandAgent:
    def __init__(self, argv: Sequence[str]) -> None:
        self._argv = argv

    async def __call__(self, request: Request, activity: Activity) -> Outcome:
        env = {
            "HERMES_ES_SESSION_ID": request.session_id,
            "HERMES_ES_SESSION_KEY": request.session_key or "",
            "HERMES_ES_MODEL": request.model,
        }
        exit = await activity.run(Launch(self._argv, request.prompt, env, request.workdir))
        return exit._replace(stdout=exit.stdout.rstrip("\r\n")).outcome("the agent")
