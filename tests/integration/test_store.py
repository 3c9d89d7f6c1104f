"""The store's rules."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from importlib import import_module

import orjson
import pytest

import hermes_es
from hermes_es import Invalid, NotFound, Refused, StoreError
from hermes_es.api.calls import TransactionDoor
from hermes_es.api.connection import Api
from hermes_es.domain.job import JobPaused
from hermes_es.store import mapper, schema
from hermes_es.store.group import Group
from hermes_es.store.store import Ticket
from hermes_es.store.transaction import Transaction
from tests.support.histories import all_rows

pytestmark = pytest.mark.both_databases


def stored(es):
    with es.wiring.store.read() as db:
        columns = f"{db.sql.position}, originator_id, originator_version, topic, state, hash"
        return db.sql.run(f"SELECT {columns} FROM events ORDER BY 1")


def within(es, call):
    return Ticket(lambda tx: call(Api(es.wiring, TransactionDoor(es.wiring, tx))), "test")


def test_each_event_is_chained_to_the_one_before_over_its_stored_bytes(es):
    es.jobs.add("job", schedule="manual")
    with es.runs.track("job"):
        pass
    previous = bytes(32)
    for expected, (position, stream, version, topic, state, link) in enumerate(stored(es), 1):
        previous = sha256(previous + f"{position} {stream} {version} {topic}\n".encode() + state).digest()
        assert (position, link) == (expected, previous)
    assert expected == 5


def test_an_event_has_its_time_actor_command_and_cause(es, clock):
    es.jobs.add("job", schedule="every 1m", command="true")
    clock.advance("1m")
    es.runs.claim_due()
    *_, node, fired, claimed = (orjson.loads(row[4]) for row in stored(es))
    assert (claimed["schema"], claimed["at"], claimed["actor"]) == (1, clock.at, "test")
    assert (node["command"], fired["command"], claimed["command"]) == (2, 2, 2)
    assert (fired["cause"], claimed["cause"]) == (1, 3)


def test_nothing_personal_is_in_the_log_itself(es):
    es.jobs.add("SECRET-id", schedule="manual", name="SECRET name", prompt="SECRET", deliver="telegram:SECRET")
    es.runs.fail(es.runs.claim("SECRET-id").id, "SECRET error", output="SECRET output")
    es.jobs.edit("SECRET-id", prompt="SECRET two")
    es.jobs.pause("SECRET-id", "SECRET reason")
    es.queue.send("SECRET text", chat_id="SECRET-chat", user_id="SECRET-user", message_id="SECRET-message")
    es.turns.complete(es.turns.next().id, "SECRET reply")
    assert len(stored(es)) > 12
    assert "secret" not in repr(stored(es)).lower()


def test_commands_in_one_commit_see_those_before_them_and_a_refusal_fails_only_itself(es):
    def half_done(api):
        api.jobs.add("ghost", schedule="manual")
        api.jobs.pause("first")
        api.jobs.pause("ghost")  # a query, which has the rows above written
        api.jobs.pause("nobody")

    commits = []
    es.wiring.store.listeners.append(commits.append)
    tickets = [
        within(es, lambda api: api.jobs.add("first", schedule="manual")),
        within(es, half_done),
        within(es, lambda api: api.jobs.edit("first", name="renamed")),
    ]
    es.wiring.store.execute_all(tickets)
    with pytest.raises(NotFound):
        tickets[1].result()
    assert [[record.event.topic for record in commit] for commit in commits] == [["job.created", "job.edited"]]
    assert [(job.name, job.state) for job in es.jobs.list()] == [("renamed", "scheduled")]
    live = all_rows(es)
    es.events.rebuild()
    assert all_rows(es) == live


def test_a_failed_commit_leaves_no_trace_in_any_cache(es, monkeypatch):
    es.jobs.add("job", schedule="manual")
    write = Transaction.write
    with monkeypatch.context() as patched, pytest.raises(StoreError):
        patched.setattr(Transaction, "write", lambda tx: (write(tx), tx.sql.run("SELECT * FROM nowhere")))
        es.jobs.remove("job")
    assert es.jobs.pause("job").state == "paused"
    assert [row[3] for row in stored(es)] == ["job.created", "job.paused"]


def test_text_that_cannot_be_stored_fails_only_its_own_command(es):
    with pytest.raises(Invalid):
        es.queue.send("half a pair: \ud800")
    assert es.events.head() == 0
    assert es.queue.get(es.queue.send("a NUL \0 is text").id).text == "a NUL \0 is text"


def test_a_writer_catches_up_on_what_others_wrote(connect):
    one, other = connect(), connect()
    one.jobs.add("job", schedule="manual")
    run = one.runs.claim("job")
    other.runs.fail(run.id, "first")
    with pytest.raises(Refused, match="is failed"):
        one.runs.start(run.id)


def test_threads_share_commits_and_positions_stay_gapless(es):
    es.jobs.add("job", schedule="manual")
    commits = []
    es.wiring.store.listeners.append(commits.append)

    def work(_):
        with es.runs.track("job"):
            pass

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(160)))
    assert [row[0] for row in stored(es)] == list(range(1, 2 + 480 + 1))
    assert len(commits) < 480


def test_the_wait_for_the_lock_is_bounded_and_names_the_holder(connect):
    holder, waiter = connect(), connect("limits.lock_seconds = 0.2")
    with holder.wiring.store.maintenance(), pytest.raises(StoreError, match=r"(process|hermes-es) \d+.*write lock"):
        waiter.jobs.add("job", schedule="manual")
    assert waiter.jobs.add("job", schedule="manual").state == "scheduled"


def test_a_caller_that_is_interrupted_does_not_strand_the_others(es):
    def interrupted(tx):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        es.wiring.store.execute(interrupted, "test")
    thread = threading.Thread(target=lambda: es.jobs.add("job", schedule="manual"))
    thread.start()
    thread.join(30)
    assert len(es.jobs.list()) == 1


@pytest.mark.parametrize(("key", "value"), [("format", "2"), ("views", "99.abc")])
def test_a_store_from_a_newer_version_is_not_touched(connect, key, value):
    es = connect()
    es.jobs.add("job", schedule="manual")
    with connect().wiring.store.maintenance() as sql:
        schema.put_meta(sql, key, value)
    for attempt in (connect, lambda: es.jobs.pause("job"), es.events.rebuild):
        with pytest.raises(StoreError, match="newer hermes-es"):
            attempt()
    assert len(stored(es)) == 1


def test_an_old_schema_version_is_upcast_on_read(es, monkeypatch):
    es.jobs.add("job", schedule="manual")
    es.jobs.pause("job", "lunch")
    monkeypatch.setattr(JobPaused, "schema_version", 2)
    monkeypatch.setattr(mapper, "_reading", mapper._reading.__wrapped__)
    monkeypatch.setattr(JobPaused, "upcast", lambda data, version: {"note": f"{data['note']} (from {version})"})
    assert es.events.list(after=1)[0].data["note"] == "lunch (from 1)"


def test_an_event_of_a_newer_schema_version_is_refused():
    with pytest.raises(StoreError, match="newer hermes-es"):
        mapper.to_record(1, "a", 1, "job.paused", b'{"schema":2,"at":1,"actor":"a","command":1,"data":{}}')


def test_the_recorder_of_eventsourcing_reads_the_log(es):
    es.jobs.add("job", schedule="manual")
    run = es.runs.claim("job")
    recorder = es.wiring.store.database.recorder
    assert recorder.max_notification_id() == 3
    assert [event.topic for event in recorder.select_events(run.id)] == ["run.claimed"]


def test_the_same_calls_can_be_awaited(home):
    async def one_run(es):
        async with es.runs.track("job") as run:
            await run.progress()
            run.output = "sent"
        return (await es.runs.output(run.id)).output

    async def main():
        async with hermes_es.connect_async(home) as es:
            await es.jobs.add("job", schedule="manual")
            with pytest.raises(NotFound):
                await es.runs.claim("nobody")
            return await asyncio.gather(*(one_run(es) for _ in range(20)))

    assert asyncio.run(main()) == ["sent"] * 20


def test_an_awaited_call_is_woken_by_another_connection(home):
    async def main():
        async with hermes_es.connect_async(home) as es, hermes_es.connect_async(home) as other:
            await es.jobs.add("job", schedule="manual")
            run = await other.runs.claim("job")
            assert (await es.runs.wait(run.id, timeout=0.05)).status == "claimed"
            waiting = asyncio.create_task(es.runs.wait(run.id, timeout=30))
            await asyncio.wait([waiting], timeout=0.05)
            await other.runs.fail(run.id, "no")
            return (await waiting).status

    assert asyncio.run(main()) == "failed"


@pytest.mark.both_databases
def test_ctrl_c_as_a_transaction_begins_leaves_the_lock_free(connect, database, monkeypatch):
    es, other = connect("limits.lock_seconds = 1"), connect()
    kind = import_module(f"hermes_es.store.{database}")._Sql
    begin = kind.__init__

    def interrupted(*args):
        begin(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kind, "__init__", interrupted)
        es.jobs.add("lost", schedule="manual", command="true")
    other.jobs.add("first", schedule="manual", command="true")
    es.jobs.add("second", schedule="manual", command="true")
    assert [job.id for job in es.jobs.list()] == ["first", "second"]


def test_ctrl_c_as_a_caller_leaves_the_line_does_not_block_it(es, monkeypatch):
    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(Group, "_leave", interrupted)
    with pytest.raises(KeyboardInterrupt):
        es.jobs.add("first", schedule="manual", command="true")
    later = threading.Thread(target=es.jobs.pause, args=("first",), daemon=True)
    later.start()
    later.join(20)
    assert es.jobs.get("first").state == "paused"
