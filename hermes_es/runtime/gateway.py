"""The gateway: it starts each session's next turn, and puts it to the agent."""

from collections.abc import Collection, Sequence
from functools import partial

from hermes_es.commands import turns
from hermes_es.domain import turns as rules
from hermes_es.domain.liveness import Process
from hermes_es.domain.run import Outcome
from hermes_es.domain.session import TurnSpawned
from hermes_es.ports import Request
from hermes_es.runtime.context import Context
from hermes_es.runtime.dispatcher import Dispatcher, Plan, Started
from hermes_es.runtime.work import INTERRUPTED, Work
from hermes_es.store.transaction import Transaction
from projections import sessions
from projections.queue import TURNS, Turn
from projections.sessions import SESSIONS


class Gateway(Dispatcher[tuple[Turn, Request]]):
    topics = ("message.accepted", "turn.completed", "turn.failed", "turn.stopped", "turn.interrupted", "turn.reaped")

    def __init__(self, context: Context, only: str | None = None) -> None:
        """With `only`, it leaves other sessions alone."""
        super().__init__(context)
        self._only = only

    def plan(self, tx: Transaction, node: str, active: Collection[str]) -> Plan:
        owned = sessions.turns_of(tx, node)
        if not self.taking:
            return Plan(owned)
        if self._only:
            begun = list(filter(None, [turns.begin(tx, tx.need(SESSIONS, self._only), node)]))
        else:
            begun = turns.begin_ready(tx, node, tx.settings.queue.max_parallel - len(owned))
        return Plan([*owned, *(turn.id for turn in begun)])

    def prepare(self, tx: Transaction, id: str) -> tuple[Turn, Request]:
        turn = tx.need(TURNS, id)
        return turn, turns.request(tx, turn, partial(self._history, turn))

    def start(self, item: tuple[Turn, Request]) -> Started:
        turn, request = item
        work = Work(self.context, turn.id, partial(_spawned, turn), partial(turns.stamp, id=turn.id))
        work.idle_seconds = self.context.settings.liveness.inactivity_seconds
        return Started(self._perform(work, turn, request), work.stop)

    async def _perform(self, work: Work, turn: Turn, request: Request) -> None:
        context = self.context
        outcome = await work.supervise(context.agent(request, work))
        if work.was_stopped and outcome.reason == INTERRUPTED:  # the node's stop hands the turn on, to be resumed
            return
        await context.persist(partial(_finish, turn, outcome, work.process, work.left_running, work.was_stopped))
        if late := await work.late_result():
            await context.persist(lambda tx: turns.finish(tx, turn.id, late))

    def _history(self, turn: Turn) -> Sequence[tuple[str, str]]:
        with self.context.feed.store.read() as db:
            return turns.history(db, turn)


def _spawned(turn: Turn, tx: Transaction, process: Process | None) -> None:
    session = turns.running(tx, turn.id)
    if process and process != session.process:
        tx.append(SESSIONS, session.id, TurnSpawned(turn=turn.id, process=process))


def _finish(
    turn: Turn, outcome: Outcome, process: Process | None, left_running: bool, stopped: bool, tx: Transaction
) -> None:
    """What an agent leaves running by choice holds the session; what would not stop holds back the next turn."""
    own_end = not stopped and rules.is_running(tx.need(SESSIONS, turn.session), turn.id)
    turns.finish(tx, turn.id, outcome, still_running=stopped and left_running)
    if own_end and left_running:
        tx.decide(SESSIONS, turn.session, rules.hold, f"turn {turn.id}", process)
    elif not left_running:
        tx.decide(SESSIONS, turn.session, rules.reap, process)
