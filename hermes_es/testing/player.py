"""The steps of a simulated scenario, as they are played on a world."""

from functools import partial
from typing import Any

from hermes_es.commands import chronos
from hermes_es.domain.times import MINUTE, micros
from hermes_es.runtime.service import Service
from hermes_es.store.transaction import Command, Transaction
from hermes_es.testing.world import World
from projections import ledger, schedule
from projections.schedule import JOBS

_PAST_THE_BOUND = 45


class Player:
    """What a step can do. A name that is not here is the world's own method."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.latest = world.wall

    def __getattr__(self, name: str) -> Any:
        return getattr(self.world, name)

    def job(self, id: str, fields: dict[str, Any]) -> None:
        self.world.es.jobs.add(id, **fields)

    def operate(self, verb: str, job: str) -> None:
        es = self.world.es
        if verb == "edit":
            es.jobs.edit(job, schedule="every 30s")
        elif verb == "backfill":
            es.jobs.backfill(job, "90s ago", "now")
        elif verb == "run":
            es.runs.trigger(job)
        elif verb == "cancel":
            for run in es.runs.list(job, status="running", limit=1):
                es.runs.cancel(run.id)
        else:
            getattr(es.jobs, verb)(job)

    def message(self, text: str, chat: int, id: int, node: str) -> None:
        """An id that has come before makes it a duplicate."""
        self.world.send(text, chat_id=chat, message_id=id, node=node)

    def fire(self, job: str, node: str) -> None:
        """A slot falls due before the ticker notices. An outside fire comes late for the one before, then twice."""
        life = self.world.nodes.get(node)
        with self.world.es.wiring.store.read() as db:
            found = schedule.find(db, job)
        if life is None or (service := life.service) is None or service.is_draining or found.next_at is None:
            return

        def take(instant: int, tx: Transaction) -> None:
            due, busy = tx.need(JOBS, found.id), found.id in ledger.busy_jobs(tx)
            verdict = chronos.take_fire(tx, due, instant, service.context.node.ensure(tx), busy=busy, room=True)
            if verdict.status == "accepted" and due.next_at != instant:
                self.world.problems.append(f"a fire counts only for its own instant: one ran a later slot of {job}")

        if 0 < found.next_at - self.world.wall <= MINUTE:
            self.world.set_clock(found.next_at)
        for instant in (found.next_at - MINUTE, found.next_at, found.next_at):
            self.world.call(partial(_submit, service, partial(take, instant)), node)

    def restart(self, node: str, points: int | None = None) -> None:
        """kill -9 and start again; with `points`, it crashes once more during its recovery."""
        self.world.crash(node)
        if points:
            self.world.at_point(points)
        self.world.start(node)

    def drain(self, node: str, restart: bool) -> None:
        self.world.stop(node, restart=restart, wait=False)

    def wedge(self, node: str) -> None:
        """It is stuck for longer than any limit on silence."""
        self.world.freeze(node)
        self.world.advance(_PAST_THE_BOUND)
        self.world.thaw(node)

    def stall(self, points: int, seconds: float) -> None:
        self.world.at_point(points, partial(self.world.wedge, duration=seconds))

    def lose_commits(self, count: int, node: str, recorded: bool) -> None:
        self.world.fail_commits(count, node, recorded=recorded)

    def jump(self, seconds: float) -> None:
        self.latest = max(self.latest, self.world.wall)
        self.world.set_clock(self.world.wall + micros(seconds))


def _submit(service: Service, command: Command[None], _: object) -> Any:
    return service.context.feed.submit(command)
