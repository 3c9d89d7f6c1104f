"""An agent that is a Python callable."""

import asyncio
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from hermes_es.adapters.threads import in_own_thread
from hermes_es.domain.errors import Invalid
from hermes_es.domain.run import Outcome
from hermes_es.ports import Activity, Request


class FunctionAgent:
    """Calls `function(request)`, or `function(request, activity)` if it needs two. It returns text or an `Outcome`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        self._function = function
        self._arguments = (
            2 if sum(one.default is one.empty and one.kind < one.VAR_POSITIONAL for one in parameters) > 1 else 1
        )
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    async def __call__(self, request: Request, activity: Activity) -> Outcome:
        await activity.begin()
        arguments = (request, activity)[: self._arguments]
        try:
            result = self._function(*arguments) if self._is_async else await _in_thread(self._function, arguments)
            if inspect.isawaitable(result):
                result = await result
        except SystemExit as exit:  # left alone, it would take the service with it
            return Outcome(reason="error", error=f"the agent called sys.exit\n{exit.code}")
        if isinstance(result, str):
            return Outcome(output=result)
        if isinstance(result, Outcome):
            return result
        return Outcome(reason="error", error=f"the agent returned {type(result).__name__}, not text or an Outcome")


class NamedFunctionAgent:
    """`module:function`. It is imported on first use, so that work which needs no agent does not depend on it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._agent: FunctionAgent | None = None

    async def __call__(self, request: Request, activity: Activity) -> Outcome:
        self._agent = self._agent or await asyncio.to_thread(self._load)
        return await self._agent(request, activity)

    def _load(self) -> FunctionAgent:
        try:
            return FunctionAgent(pkgutil.resolve_name(self._name))
        except (Exception, SystemExit) as error:
            hint = "\nInstall its module, or put its folder on PYTHONPATH." * isinstance(error, ModuleNotFoundError)
            raise Invalid(f"agent.function {self._name} cannot be loaded\n{error!r}{hint}") from error


async def _in_thread(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A thread cannot be stopped, so the watchdog's cancellation waits for its result, to be kept as a late one.

    A second cancellation means that the process is leaving.
    """
    done = in_own_thread(function, *arguments)
    try:
        return await asyncio.shield(done)
    except asyncio.CancelledError:
        return await done
