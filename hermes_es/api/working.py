"""Running a node in this process: the service itself, or a short life that does one thing."""

import asyncio
import signal
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from hermes_es.api.wiring import Wiring
from hermes_es.commands import jobs, runs
from hermes_es.domain.errors import NotFound, validated
from hermes_es.domain.jobspec import JobSpec
from hermes_es.domain.node import Role
from hermes_es.domain.run import Outcome, Source
from hermes_es.ports import Launch
from hermes_es.runtime import jobwork
from hermes_es.runtime.context import Context
from hermes_es.runtime.dispatcher import Dispatcher
from hermes_es.runtime.gateway import Gateway
from hermes_es.runtime.jobwork import Assignment
from hermes_es.runtime.scheduler import Scheduler
from hermes_es.runtime.service import Service
from hermes_es.runtime.work import Work
from hermes_es.store.feed import Feed
from hermes_es.store.transaction import Transaction
from projections import schedule, sessions

_NO_SLOTS = -1


@asynccontextmanager
async def node(wiring: Wiring, role: Role) -> AsyncIterator[Context]:
    feed = Feed(wiring.store, role)
    context = wiring.context(feed, role)
    feed.follow()
    try:
        yield context
    finally:
        context.node.release()
        await feed.close()


async def tick(wiring: Wiring, job: str | None = None) -> list[str]:
    """Sweep, fire what is due now, and wait for it. Returns the runs' ids."""
    async with node(wiring, "tick") as context:
        now, only = await context.feed.submit(lambda tx: (tx.now, job and schedule.find(tx, job).id))
        ran: list[str] = []

        def perform(context: Context, work: Work, assignment: Assignment) -> Coroutine[Any, Any, Outcome]:
            ran.append(work.id)
            return jobwork.perform(context, work, assignment)

        await _until_idle(context, Scheduler(context, now, only, perform))
    return ran


async def run_job(wiring: Wiring, job: str) -> str:
    """Run a job once, here. Returns the run's id."""
    async with node(wiring, "run") as context:
        run = await context.feed.submit(partial(_claim, context, job, "manual"))
        await _until_idle(context, Scheduler(context, _NO_SLOTS))
    return run


async def run_command(wiring: Wiring, job: str, argv: Sequence[str], shell_text: str) -> str:
    """Run and record a command with this process's own input and output. Returns the run's id."""

    def claim(tx: Transaction) -> str:
        try:
            found = schedule.find(tx, job)
            if found.schedule.kind == "manual" and found.task.command:  # so that `cron run` repeats the latest one
                jobs.edit(tx, found, {"command": shell_text})
        except NotFound:
            jobs.create(tx, validated(JobSpec, {"id": job, "schedule": "manual", "command": shell_text}))
        return _claim(context, job, "exec", tx)

    async def perform(context: Context, work: Work, assignment: Assignment) -> Outcome:
        own = assignment.job.policy.idle_timeout
        work.idle_seconds = context.settings.liveness.script_seconds if own is None else own
        return (await work.run(Launch(argv, attached=True))).outcome("the command")

    async with node(wiring, "exec") as context:
        run = await context.feed.submit(claim)
        await _until_idle(context, Scheduler(context, _NO_SLOTS, perform=perform))
    return run


async def answer(wiring: Wiring, key: str) -> None:
    """Take one session's turns until nothing waits in it."""
    async with node(wiring, "send") as context:
        await _until_idle(context, Gateway(context, await context.feed.submit(lambda tx: sessions.find(tx, key).id)))


def _claim(context: Context, job: str, source: Source, tx: Transaction) -> str:
    return runs.claim(tx, schedule.find(tx, job), context.node.ensure(tx), source).id


async def _until_idle(context: Context, worker: Dispatcher[Any]) -> None:
    """Somebody is waiting at a terminal, so a signal stops the work at once, and is then passed on."""
    service, loop = Service(context, [worker]), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, partial(service.stop, drain=False))
    await service.run(until_idle=True)
    if service.is_draining:
        raise InterruptedError("stopped by a signal")
