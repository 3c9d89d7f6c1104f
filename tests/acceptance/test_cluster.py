"""Several nodes on one PostgreSQL."""

import signal
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise

import httpx
import psycopg
import pytest

import hermes_es
from hermes_es.store import postgres
from tests.support.postgres import cluster
from tests.support.programs import Cli, configure, shell_agent, wait_for

LEASE_SECONDS = 3


@pytest.fixture
def own_cluster():
    with cluster() as started:
        yield started


@pytest.fixture
def homes(tmp_path, own_cluster):
    """A home for each of three nodes, and one for the test. They share only the database."""
    url, homes = own_cluster.new_database(), [tmp_path / f"node{number}" for number in range(4)]
    for home in homes:
        home.mkdir()
        configure(home, f'store = "{url}"\ncluster.lease_seconds = {LEASE_SECONDS}\nliveness.stamp_seconds = 0.3')
        configure(home, 'queue.mode = "fifo"\nrecovery.max_restarts = 10')
        shell_agent(home, f"while [ -e {tmp_path}/hang ]; do sleep 0.05; done; tail -n 1")
    return homes


def states(es):
    return Counter(node.state for node in es.recovery.nodes(role="serve"))


def test_a_frozen_node_loses_its_work_and_its_later_writes_are_fenced(homes, serve, tmp_path):
    (tmp_path / "hang").touch()
    with hermes_es.connect(homes[3]) as es:
        es.jobs.add("job", schedule="in 0s", prompt="work")
        frozen = serve(home=homes[0])
        receipt = frozen.send("a question")
        (run,) = wait_for(lambda: es.runs.list(status="running"), "the run")
        wait_for(lambda: es.queue.get(receipt["id"]).status == "running", "the turn")
        other = serve(home=homes[1])
        frozen.process.send_signal(signal.SIGSTOP)
        assert es.runs.wait(run.id, timeout=60).reason == "owner_unreachable"
        (tmp_path / "hang").unlink()
        assert other.outcome(receipt)["reply"] == "a question"

        frozen.process.send_signal(signal.SIGCONT)
        wait_for(lambda: states(es) == {"running": 2, "lost": 1}, "the frozen node to begin a new life")
        assert frozen.stop() == 0
        assert [run.status for run in es.runs.list()] == ["unknown"]
        assert [turn.status for turn in es.turns.list()] == ["completed", "interrupted"]


def test_an_outage_of_the_database_condemns_nobody(homes, serve, own_cluster, tmp_path):
    (tmp_path / "hang").touch()
    with hermes_es.connect(homes[3]) as es:
        es.jobs.add("job", schedule="in 0s", prompt="work")
        nodes = [serve(home=home) for home in homes[:2]]
        (run,) = wait_for(lambda: es.runs.list(status="running"), "the run")
        own_cluster.stop()
        # A node tries six times a lease, so after twelve failures every lease has long lapsed.
        wait_for(lambda: all(node.log.read_text().count("cannot renew") >= 12 for node in nodes), "the leases to lapse")
        own_cluster.start()
        judged_by = datetime.now(UTC) + timedelta(seconds=LEASE_SECONDS)
        wait_for(lambda: (es.recovery.health().last_tick_at or judged_by) > judged_by, "a whole lease of sweeps")
        (tmp_path / "hang").unlink()
        assert es.runs.wait(run.id, timeout=60).status == "completed"
        assert states(es) == {"running": 2}


def test_three_nodes_under_kills_freezes_and_a_database_restart_lose_and_repeat_nothing(
    homes, serve, own_cluster, tmp_path
):
    fired, receipts, numbers = tmp_path / "fired", [], count()

    def talk(nodes):
        for node in nodes * 4:
            number = next(numbers)
            try:
                answer = node.http.post(
                    "/api/messages", json={"platform": "api", "chat_id": number % 3, "text": str(number)}
                )
            except httpx.TransportError:
                continue
            if answer.status_code == 202:
                receipts.append((answer.json(), str(number)))

    with hermes_es.connect(homes[3]) as es:
        for name in "abc":
            command = f"echo $HERMES_ES_JOB_ID $HERMES_ES_SCHEDULED_FOR >> {fired}; sleep 0.7"
            es.jobs.add(name, schedule="every 1s", command=command)
        nodes = [serve(home=home) for home in homes[:3]]
        wait_for(lambda: es.runs.list(status="running"), "a run")
        talk(nodes)
        nodes[0].kill()
        talk(nodes[1:])
        nodes[0] = serve(home=homes[0])
        talk(nodes)
        nodes[1].process.send_signal(signal.SIGSTOP)
        talk([nodes[0], nodes[2]])
        wait_for(lambda: states(es)["lost"] >= 2, "the frozen node to be given up")
        nodes[1].process.send_signal(signal.SIGCONT)
        talk(nodes)
        own_cluster.stop()
        talk(nodes[:1])
        own_cluster.start()
        talk(nodes)
        assert len(receipts) >= 60
        assert [es.queue.wait(receipt["id"], timeout=60).reply for receipt, _ in receipts] == [
            text for _, text in receipts
        ]
        assert [node.stop() for node in nodes] == [0, 0, 0]

        ran = fired.read_text().splitlines()
        assert len(ran) == len(set(ran)) >= 9
        for job in es.jobs.list():
            slots = [run.scheduled_for for run in es.runs.list(job.id)]
            slots += [skip.first + timedelta(seconds=n) for skip in es.jobs.skips(job.id) for n in range(skip.count)]
            expected = int((job.next_run_at - job.created_at).total_seconds())
            assert sorted(slots) == [job.created_at + timedelta(seconds=n) for n in range(1, expected)]
        for session in es.sessions.list():
            turns = es.turns.list(session.key)[::-1]
            assert all(one.finished_at <= other.started_at for one, other in pairwise(turns))
            asked = [int(es.queue.get(turn.messages[0]).text) for turn in turns if turn.status == "completed"]
            assert asked == sorted(set(asked))
    Cli(homes[3])("verify")


@pytest.mark.parametrize("database", ["postgres"])
@pytest.mark.parametrize("reached", [True, False])
def test_a_commit_whose_answer_is_lost_is_looked_up(es, monkeypatch, reached):
    execute = psycopg.Connection.execute

    def lose_the_answer(connection, statement, *args, **options):
        if "COMMIT" not in statement:
            return execute(connection, statement, *args, **options)
        if reached:
            execute(connection, statement)
        connection.close()
        raise psycopg.OperationalError("the connection was lost")

    with monkeypatch.context() as patched:
        patched.setattr(postgres.psycopg.Connection, "execute", lose_the_answer)
        if reached:
            es.jobs.add("job", schedule="manual")
        else:
            with pytest.raises(hermes_es.StoreError, match="connection was lost"):
                es.jobs.add("job", schedule="manual")
    assert len(es.jobs.list()) == es.events.head() == reached
