"""The simulator finds nothing wrong with the runtime, and finds each bug that is planted in it."""

import json

import pytest
from click.testing import CliRunner

from hermes_es.cli.simulate import simulate_command
from hermes_es.commands import chronos, firing, recovery, runs
from hermes_es.commands import sessions as session_commands
from hermes_es.domain import run, session, slots, turns
from hermes_es.domain.errors import StoreError
from hermes_es.domain.job import JobSkipped
from hermes_es.domain.liveness import Evidence
from hermes_es.domain.times import Moment
from hermes_es.runtime import outbox, scheduler
from hermes_es.runtime.work import Work
from hermes_es.store.store import Ticket
from hermes_es.store.tables import Tables
from hermes_es.testing import Scenario, Violation, simulate

PLANTED = {}


def planted(invariant):
    def register(plant):
        PLANTED[plant] = invariant
        return plant

    return register


def around(patch, owner, name, wrapper):
    """Replace a function by `wrapper`, which is given the original first."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **options: wrapper(original, *arguments, **options))


@planted("no active run reclaimed")
def judging_by_age(patch):
    patch.setattr(run.Run, "silence", lambda self, now: now.at - self.claimed_at)


@planted("no active run reclaimed")
def taking_a_clock_step_for_silence(patch):
    patch.setattr(run.Run, "silence", lambda self, now: now.since(Moment(self.progress_at or self.claimed_at, "", 0)))


@planted("no active run reclaimed")
def never_stamping(patch):
    patch.setattr(scheduler, "_stamp", lambda id, tx: None)


@planted("no active run reclaimed")
def taking_no_evidence_for_death(patch):
    def sweep(original, tx, probe):
        for busy in recovery.ledger.busy(tx):
            if busy.status in run.OPEN and probe(tx.need(recovery.NODES, busy.node)).owner == "cannot_tell":
                runs.judge(tx, busy.id, Evidence(owner="dead"))
        return original(tx, probe)

    around(patch, recovery, "sweep", sweep)


@planted("no endless restart loop")
def clearing_the_restart_count_on_boot(patch):
    around(patch, turns, "interrupt", lambda original, state, *rest: original(state._replace(restart_count=0), *rest))


@planted("no message lost or out of order")
def acknowledging_before_the_commit(patch):
    def result(original, ticket):
        failed_later = isinstance(ticket.error, StoreError) and ticket.actor == "http" and hasattr(ticket, "value")
        return ticket.value if failed_later else original(ticket)

    around(patch, Ticket, "result", result)


@planted("a fire counts only for its own instant")
def ignoring_a_fires_instant(patch):
    around(
        patch,
        chronos,
        "take_fire",
        lambda original, tx, job, _, *rest, **named: original(tx, job, None, *rest, **named),
    )


@planted("no message lost or out of order")
def dropping_a_queue_item(patch):
    def changes(original, event, state, record):
        return {**original(event, state, record), "queue": state.queue[1:]}

    around(patch, session.TurnStarted, "changes", changes)  # a resumed turn takes one too


@planted("no message lost or out of order")
def answering_the_newest_first(patch):
    around(
        patch, turns, "begin", lambda original, state, *rest: original(state._replace(queue=state.queue[::-1]), *rest)
    )


@planted("a repeated message is ignored")
def answering_a_duplicate_message(patch):
    around(patch, session_commands, "accept", lambda original, tx, source, text, _: original(tx, source, text))


@planted("every slot accounted for")
def missing_slots_without_a_record(patch):
    def tick(original, *arguments, **options):
        events = original(*arguments, **options)
        return events[1:] if len(events) > 1 and isinstance(events[0], JobSkipped) else events

    around(patch, slots, "tick", tick)


@planted("at most one run per slot and attempt")
def running_an_unknown_run_again(patch):
    def judge(original, tx, id, evidence):
        was_open = tx.need(runs.RUNS, id).status in run.OPEN
        original(tx, id, evidence)
        if was_open and (ended := tx.need(runs.RUNS, id)).status == "unknown":
            tx.decide(firing.JOBS, ended.job, slots.retry, ended._replace(status="failed"), tx.now)

    around(patch, runs, "judge", judge)


@planted("no effect before its commit")
def releasing_a_process_before_its_commit(patch):
    around(patch, Work, "_record", lambda original, work, process: original(work, None))


@planted("no successor beside a live process")
def reaping_a_process_that_is_still_there(patch):
    patch.setattr(Work, "left_running", False)


@planted("everything settles once faults stop")
def forgetting_the_turns_of_a_dead_node(patch):
    patch.setattr(recovery.turns, "interrupt", lambda *arguments: None)
    patch.setattr(recovery.turns, "judge", lambda *arguments: None)


@planted("a text is repeated at most once, and marked")
def resending_without_the_mark(patch):
    patch.setattr(outbox, "DUPLICATE", "")


@planted("rebuilt views equal live views")
def leaving_a_change_out_of_a_view(patch):
    def changes(original, tables, view):
        if view.name == "messages":
            tables._changed[view] = {id: row._replace(turn=None) for id, row in tables._changed[view].items()}
        return original(tables, view)

    around(patch, Tables, "changes", changes)


@pytest.mark.parametrize("plant", PLANTED, ids=lambda plant: plant.__name__)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    caught = (
        result.seed
        for result in simulate(range(300), shrink=False)
        if any(violation.startswith(PLANTED[plant]) for violation in result.violations)
    )
    seed = next(caught, None)
    assert seed is not None
    monkeypatch.undo()
    Scenario.of_seed(seed).play()


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_a_fixed_range_of_seeds_shows_no_violation(first):
    for result in simulate(range(first, first + 50)):
        assert not result.violations, f"seed {result.seed}\n{result.shrunk.source()}"


def test_a_seed_gives_the_same_history_each_time_and_another_seed_another():
    digests = [result.digest for result in simulate([*range(10), *range(10)])]
    assert digests[:10] == digests[10:]
    assert len(set(digests)) == 10


def test_a_failure_is_reported_with_its_command_and_a_shrunk_scenario_that_still_fails(monkeypatch):
    answering_a_duplicate_message(monkeypatch)
    first = CliRunner().invoke(simulate_command, ["--seeds", "100", "--json"])
    failure = json.loads(first.stdout)["failure"]
    again = CliRunner().invoke(simulate_command, failure["command"].split()[2:])
    assert (first.exit_code, again.exit_code) == (1, 1)
    assert all(text in again.output for text in (failure["command"], failure["scenario"], *failure["violations"]))
    assert failure["scenario"].count("        (") == 3  # a start, and the message twice
    with pytest.raises(Violation, match="taken in twice"):
        exec(failure["scenario"], {})
