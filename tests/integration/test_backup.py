import sqlite3
from contextlib import closing

import pytest

from hermes_es import Invalid, Refused
from hermes_es.api import Connection
from hermes_es.api.upkeep import restore
from hermes_es.api.wiring import open_home
from hermes_es.domain import run
from hermes_es.domain.liveness import Process
from hermes_es.history import verify
from projections.ledger import RUNS, busy
from tests.support.past import SENDS, busy_day, finished, tamper
from tests.support.programs import configure


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.db"


@pytest.fixture
def es(connect, clock, file):
    """A store that has been backed up, and whose process has let go of its node."""
    es = connect(SENDS)
    busy_day(es, clock)
    es.history.backup(file)
    es.wiring.node.release()
    return es


@pytest.mark.both_databases
def test_a_backup_is_one_private_file_that_restores_to_the_same_log(es, file, tmp_path, clock):
    assert file.stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup.db", "home"]
    done = restore(file, tmp_path / "new", clock=clock)
    with Connection(open_home(tmp_path / "new", clock=clock), "test") as new:
        assert [e.data for e in new.events.list(at=done.position)] == [e.data for e in es.events.list()]
        assert new.events.list(after=done.position)[0].type == "store.restored"
        assert new.events.verify(head=es.events.verify().head).findings == []
    assert done.replaced is None


def test_a_log_moves_to_postgres_with_its_cursors(es, file, tmp_path, postgres_url, clock):
    es.cursors.move("mine", 7)
    es.history.backup(file, replace=True)
    (tmp_path / "new").mkdir()
    configure(tmp_path / "new", f'store = "{postgres_url}"')
    restore(file, tmp_path / "new", clock=clock)
    with Connection(open_home(tmp_path / "new", clock=clock), "test") as new:
        assert new.events.verify(head=es.events.verify().head).findings == []
        assert (new.runs.list(at=es.events.head()), new.cursors.position("mine")) == (es.runs.list(), 7)


def test_a_restore_repeats_nothing_and_leaves_no_process_to_signal(connect, clock, file, tmp_path):
    es = connect(SENDS)
    es.jobs.add("hourly", schedule="0 * * * *", command="true", deliver="telegram:5")
    es.jobs.add("once", schedule="in 2h", command="true")
    finished(es, "hourly")
    going = es.runs.claim("hourly")
    process = Process(pid=2**22 + 1, boot="elsewhere")
    es.wiring.store.execute(lambda tx: tx.decide(RUNS, going.id, run.start, process), "test")
    es.queue.send("one")
    es.turns.next()
    es.queue.send("two")
    es.history.backup(file)
    clock.advance("3h30m")
    done = restore(file, tmp_path / "new", clock=clock)
    assert (done.skipped_slots, done.unknown_runs, done.unanswered_messages, done.held_deliveries) == (4, 1, 2, 1)
    with Connection(open_home(tmp_path / "new", clock=clock), "test") as new:
        with new.wiring.store.read() as db:
            assert not busy(db)
        assert [node.state for node in new.recovery.nodes()] == ["lost"]
        assert (new.runs.claim_due(), new.turns.next()) == ([], None)
        assert [delivery.status for delivery in new.deliveries.list()] == ["held"]
        assert "between a backup and its restore" in new.history.why("hourly", slot="02:00").answer
        assert "open in the backup" in new.history.why(going.id).answer
        clock.advance("30m")
        assert [claimed.job_id for claimed in new.runs.claim_due()] == ["hourly"]
        assert new.events.verify().findings == []


@pytest.mark.both_databases
def test_nothing_is_overwritten_silently_and_what_is_replaced_is_kept(es, file, home, tmp_path, clock):
    es.jobs.add("later", schedule="manual")
    es.cursors.move("ahead", es.events.head())
    with pytest.raises(Refused, match="is there already"):
        es.history.backup(file)
    with pytest.raises(Invalid, match="the store itself"):
        es.history.backup(home / "events.db", replace=True)
    with pytest.raises(Refused, match="--replace"):
        restore(file, home, clock=clock)
    done = restore(file, home, replace=True, clock=clock)
    assert ([job.id for job in es.jobs.list()], es.cursors.list()) == (["digest", "other"], {})
    es.jobs.add("afterwards", schedule="manual")
    assert es.events.verify().findings == []
    restore(done.replaced, tmp_path / "undone", clock=clock)
    with Connection(open_home(tmp_path / "undone", clock=clock), "test") as undone:
        assert undone.jobs.get("later")


@pytest.mark.both_databases
def test_a_restore_is_refused_while_a_worker_is_up(es, file, home, clock):
    es.runs.claim("other")
    with pytest.raises(Refused, match="is up on this store"):
        restore(file, home, replace=True, clock=clock)


@pytest.mark.parametrize(
    "damage",
    [
        None,
        lambda data: data.replace(b"TABLE contents (", b"TABLE contents\xff\xfe"),
        lambda data: b"",
        lambda data: b"junk" * 999,
        lambda data: data[:20480],
    ],
)
def test_a_store_that_is_missing_or_damaged_can_be_restored(es, connect, file, home, clock, damage):
    es.wiring.store.close()
    store = home / "events.db"
    left = damage(store.read_bytes()) if damage else b""
    store.write_bytes(left) if damage else store.unlink()
    if left:
        with pytest.raises(Refused, match="a damaged store"):
            restore(file, home, clock=clock)
    done = restore(file, home, replace=bool(left), clock=clock)
    assert not left or done.replaced.read_bytes() == left
    assert len(connect("").jobs.list()) == 2
    assert store.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("UPDATE events SET originator_version = 7 WHERE rowid = 1", "does not verify at position 1"),
        ("DELETE FROM contents WHERE position = 2", "does not verify at position 2"),
        ("DELETE FROM events WHERE rowid = (SELECT max(rowid) FROM events)", "shortened"),
        ("DROP TABLE meta", "not a hermes-es store"),
    ],
)
def test_a_backup_that_does_not_verify_changes_nothing(es, file, home, clock, statement, complaint):
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.execute(statement)
    head = es.events.verify().head
    with pytest.raises(Refused, match=complaint):
        restore(file, home, replace=True, clock=clock)
    assert es.events.verify().head == head
    assert not list(home.glob("staging-*"))


def test_the_views_of_a_copied_store_do_not_cut_its_check_short(es, file, home, tmp_path, clock, monkeypatch):
    monkeypatch.setattr(verify, "MOST_FINDINGS", 1)
    last = es.events.head()
    tamper(es, "DELETE FROM sessions_snapshots")
    tamper(es, "UPDATE events SET hash = x'00' WHERE rowid = ?", last)
    es.wiring.store.close()
    with closing(sqlite3.connect(home / "events.db")) as db:
        db.execute("VACUUM INTO ?", (str(tmp_path / "copy.db"),))
    with pytest.raises(Refused, match=f"does not verify at position {last}"):
        restore(tmp_path / "copy.db", tmp_path / "new", clock=clock)


def test_a_restored_cursor_still_follows_its_own_table(es, file, tmp_path, clock):
    es.history.export(tmp_path / "lake", table="runs", cursor="lake")
    es.history.backup(file, replace=True)
    restore(file, tmp_path / "new", clock=clock)
    with Connection(open_home(tmp_path / "new", clock=clock), "test") as new:
        with pytest.raises(Refused, match="follows the runs"):
            new.history.export(tmp_path / "lake", cursor="lake")
        new.cursors.remove("lake")
        new.cursors.move("lake", 1)
        assert new.history.export(tmp_path / "pond", cursor="lake").rows == new.events.head() - 1


@pytest.mark.both_databases
def test_a_damaged_store_never_replaces_a_good_backup(es, file, home, clock):
    good = file.read_bytes()
    with es.wiring.store.maintenance() as sql:
        sql.run("UPDATE contents SET body = ? WHERE position = 1", (b"{}",))
    with pytest.raises(Refused, match=r"does not verify at position 1.*backup.db.unverified"):
        es.history.backup(file, replace=True)
    assert file.read_bytes() == good
    assert file.with_name("backup.db.unverified").exists()
    assert [finding.check for finding in es.events.verify().findings if finding.check != "rule"] == ["text"]
    assert restore(file, home, replace=True, clock=clock).replaced.exists()
