"""What a job's run does: a command, or a script, or an agent, or a script whose output goes to the agent."""

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from hermes_es.domain.errors import Invalid
from hermes_es.domain.job import Job
from hermes_es.domain.notices import join
from hermes_es.domain.run import Outcome, Run
from hermes_es.domain.times import local
from hermes_es.ports import Launch, Request
from hermes_es.runtime.context import Context
from hermes_es.runtime.work import Work

CONTEXT_CHARACTERS = 8000
_DELIVERY_NOTE = (
    "[Note: this is a scheduled job. Your reply is delivered for you, so do not send it yourself. "
    "If there is nothing worth reporting, reply with [SILENT] alone.]"
)


class Assignment(NamedTuple):
    run: Run
    job: Job
    chained: Sequence[tuple[str, str]]
    """The name and latest output of each job in `context_from`."""


async def perform(context: Context, work: Work, assignment: Assignment) -> Outcome:
    run, job, _ = assignment
    task, patience = job.task, context.settings.liveness.patience(job.task, job.policy.idle_timeout)
    if task.uses_agent and not (task.prompt or task.skills or task.script):
        raise Invalid("this job has no work of its own: it only records what `exec` or a worker runs")
    script = None
    if task.uses_script:
        work.idle_seconds = patience.script or 0
        script = await _run_script(context, work, job)
        if not task.uses_agent:
            return script
        if not script.reason and (script.quiet or not script.output.strip()):
            return script.model_copy(update={"quiet": True})
    work.idle_seconds = patience.inactivity or 0
    request = Request(
        session_id=f"cron_{job.ref}_{local(run.claimed_at, job.schedule.tz):%Y%m%d_%H%M%S}_{run.id[:8]}",
        message=_prompt(context, assignment, script),
        model=task.model,
        workdir=context.library.folder(task.workdir) if task.workdir else None,
    )
    outcome = await context.agent(request, work)
    if not outcome.reason and not outcome.output.strip():
        return outcome.model_copy(update={"reason": "empty_reply", "error": "the agent gave an empty reply"})
    return outcome


def gate_is_closed(output: str) -> bool:
    """Whether a script's last line is a JSON object with `"wakeAgent": false`."""
    try:
        last = orjson.loads(output.rstrip().rpartition("\n")[2])
    except orjson.JSONDecodeError:
        return False
    return isinstance(last, dict) and last.get("wakeAgent") is False


async def _run_script(context: Context, work: Work, job: Job) -> Outcome:
    task = job.task
    if task.command:
        launch = Launch(["/bin/sh", "-c", task.command], cwd=context.library.folder(task.workdir))
    else:
        try:
            launch = context.library.script(task.script, task.workdir)
        except Invalid as error:
            return Outcome(reason="error", error=str(error))
    outcome = (await work.run(launch)).outcome("the command" if task.command else "the script")
    return outcome.model_copy(update={"quiet": gate_is_closed(outcome.output)})


def _prompt(context: Context, assignment: Assignment, script: Outcome | None) -> str:
    """Skills, the note on delivery, chained outputs, the script's result, then the job's own prompt."""
    task, parts = assignment.job.task, []
    for name in task.skills:
        text = context.library.skill(name)
        if text is None:
            parts.append(f"[Note: the skill {name} was not found, and is skipped. Say so in your reply.]")
        else:
            parts.append(
                f"## Skill: {name}\nFollow these instructions, including their output format.\n\n{text.strip()}"
            )
    if set(task.deliver) - {"local"}:
        parts.append(_DELIVERY_NOTE)
    parts += [f"## Output from job {name}\n{output.strip()}" for name, output in assignment.chained]
    if script and script.reason:
        parts.append(f"## Script Error\n{script.error}")
    elif script:
        parts.append(f"## Script Output\n{script.output.strip()}")
    return join(*parts, task.prompt)
