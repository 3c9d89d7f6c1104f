import fcntl
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from hermes_es import Invalid, NotFound, StoreError
from hermes_es.commands import forget, sessions
from hermes_es.domain.address import Address
from hermes_es.store import rebuild
from hermes_es.store.store import Ticket
from projections.sessions import SESSIONS, find
from tests.support.past import SENDS, exchange, finished, holding, rows

KEY = "agent:main:telegram:dm:SECRET-chat"


@pytest.fixture
def es(connect):
    return connect(SENDS)


def tell(es, text, chat="SECRET-chat"):
    return es.queue.send(text, platform="telegram", chat_id=chat, user_id=f"{chat}-user")


def check_erased(es, text="SECRET"):
    assert holding(es.wiring.home, text) == []
    before = rows(es)
    assert text not in str(before) + str(es.events.list())
    assert es.events.verify().findings == []
    es.events.rebuild()
    assert rows(es) == before


@pytest.mark.both_databases
@pytest.mark.parametrize("waiting", [0, 1, 2])
def test_a_session_goes_with_its_key_address_and_open_work(es, waiting):
    for number in range(9):  # with two waiting, the stop of its turn falls on a snapshot
        exchange(es, f"SECRET {number}", "SECRET reply", "SECRET-chat", "telegram")
    exchange(es, "public", "public reply", "2", "telegram")
    tell(es, "SECRET running")
    turn = es.turns.next()
    for _ in range(waiting * 7):
        tell(es, "/queue SECRET waiting")
    planned = es.history.forget(session=KEY, dry_run=True)
    assert es.history.forget(session=KEY) == planned
    es.turns.complete(turn.id, "SECRET late reply")
    check_erased(es)
    assert [d.text for d in es.deliveries.list(status="pending")] == ["public reply"]
    assert es.events.verify().erased == planned.texts
    with pytest.raises(NotFound):
        es.sessions.get(KEY, at=es.events.head() // 2)
    assert tell(es, "hello again").session_key == KEY


@pytest.mark.parametrize("stamps", range(16))
def test_no_snapshot_keeps_a_key_wherever_it_falls(es, stamps):
    tell(es, "SECRET")
    turn = es.turns.next()
    for _ in range(stamps):
        es.turns.progress(turn.id)
    es.history.forget(session=KEY)
    assert "SECRET" not in str(rows(es))


@pytest.mark.both_databases
def test_a_job_goes_with_its_edits_runs_deliveries_and_spool(es, monkeypatch):
    monkeypatch.setattr(forget, "BATCH", 7)
    es.jobs.add("SECRET-job", schedule="every 1h", prompt="SECRET prompt", deliver="telegram:SECRET")
    es.jobs.add("other", schedule="every 1h", prompt="public")
    for number in range(18):
        es.jobs.edit("SECRET-job", prompt=f"SECRET {number}")
        finished(es, "SECRET-job", "SECRET output")
    es.runs.fail(es.runs.claim("SECRET-job").id, "SECRET error")
    going, kept = es.runs.claim("SECRET-job"), finished(es, "other", "public output")
    es.wiring.spool.append(going.id, "stdout", b"SECRET so far")
    es.history.forget(job="SECRET-job")
    assert es.runs.complete(going.id, "SECRET late").reason == "cancelled"
    check_erased(es)
    assert [job.id for job in es.jobs.list()] == ["other"]
    assert es.runs.output(kept.id).output == "public output"
    assert len(es.runs.list()) == 21


@pytest.mark.both_databases
def test_before_keeps_what_live_state_needs_and_says_so(es, clock):
    es.jobs.add("feed", schedule="manual", prompt="SECRET first prompt")
    for number in range(20):
        es.jobs.edit("feed", prompt=f"SECRET {number}" if number < 18 else f"prompt {number}")
    es.jobs.add("reader", schedule="manual", prompt="sum up", context_from="feed")
    finished(es, "feed", "SECRET old output")
    latest = finished(es, "feed", "the context")
    exchange(es, "SECRET question", "SECRET answer")
    exchange(es, "SECRET question", "not sent yet", "2", "telegram")
    tell(es, "still waiting", "2")
    clock.advance("2d")
    recent = finished(es, "reader", "recent")
    erasure = es.history.forget(before="yesterday")
    check_erased(es)
    assert [what.partition(" (")[0] for what in erasure.kept] == [
        "job definition",
        "session key and address",
        "unanswered message",
        "unsent delivery",
        "output that another run takes as context",
    ]
    assert [es.runs.output(run.id).output for run in (latest, recent)] == ["the context", "recent"]
    assert es.jobs.get("feed").prompt == "prompt 19"
    assert [message.text for message in es.queue.list()] == ["still waiting"]
    assert es.history.forget(before="yesterday").texts == 0


def test_text_that_is_still_on_its_way_in_the_same_commit_is_not_missed(es):
    tell(es, "/status")
    with es.wiring.store.read() as db:
        stream = find(db, KEY).id
    source = Address(platform="telegram", chat_id="SECRET-chat")
    commands = [
        partial(sessions.accept, source=source, text="SECRET"),
        partial(forget.forget, view=SESSIONS, stream=stream),
    ]
    tickets = [Ticket(command, "test") for command in commands]
    es.wiring.store.execute_all(tickets)
    assert tickets[1].result() is None
    with ThreadPoolExecutor(4) as threads:
        others = [threads.submit(tell, es, "public", str(number)) for number in range(40)]
        es.history.forget(session=KEY)
    assert all(other.result() for other in others)
    check_erased(es)


def test_an_unfinished_rebuild_and_a_killed_backup_go_too(es, home, monkeypatch):
    exchange(es, "SECRET", "SECRET", "SECRET-chat", "telegram")
    monkeypatch.setattr(rebuild, "BATCH", 3)
    with pytest.raises(ZeroDivisionError):
        es.events.rebuild(lambda *_: 1 / 0)
    (home / "staging-left").mkdir()
    (home / "staging-left" / "events.db").write_text("SECRET")
    es.history.forget(session=KEY)
    check_erased(es)


def test_an_erasure_waits_for_a_backup_that_is_being_made(es, tmp_path, monkeypatch):
    tell(es, "SECRET")
    erasures, reached, flock = [], threading.Event(), fcntl.flock

    def noting(descriptor, operation):
        if operation == fcntl.LOCK_EX:
            reached.set()
        flock(descriptor, operation)

    def erase_meanwhile(*_):
        monkeypatch.setattr(fcntl, "flock", noting)
        erasures.append(thread.submit(es.history.forget, session=KEY))
        assert reached.wait(20)

    with ThreadPoolExecutor(1) as thread:
        made = es.history.backup(tmp_path / "backup.db", progress=erase_meanwhile)
    assert erasures[0].result().texts
    assert b"SECRET" in made.path.read_bytes()
    check_erased(es)


def test_an_erasure_that_could_not_finish_is_finished_on_the_next_open(es, connect, monkeypatch):
    def fail():
        raise StoreError("a reader holds it open")

    tell(es, "SECRET")
    monkeypatch.setattr(es.wiring.store.database, "scrub", fail)
    with pytest.raises(StoreError):
        es.history.forget(session=KEY)
    assert holding(es.wiring.home, "SECRET")
    check_erased(connect(""))


def test_other_holders_of_the_address_and_copies_of_the_store_are_named(es, home):
    tell(es, "hello")
    es.jobs.add("news", schedule="manual", deliver="telegram:SECRET-chat")
    es.history.backup(home / "copy.db")
    address, copy = es.history.forget(session=KEY).kept
    assert "in job news" in address
    assert "copy.db" in copy
    with pytest.raises(Invalid, match="one of"):
        es.history.forget()
