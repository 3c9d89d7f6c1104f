import pytest

from hermes_es import Invalid
from hermes_es.api.upkeep import verify_home
from hermes_es.history import verify
from hermes_es.history.replay import Replay
from hermes_es.store.mapper import GENESIS, chain
from tests.support.past import SENDS, busy_day, finished, tamper


@pytest.fixture
def es(connect, clock):
    es = connect(SENDS)
    busy_day(es, clock)
    return es


def stored(es):
    with es.wiring.store.read() as db:
        return db.sql.run("SELECT rowid, originator_id, originator_version, topic, state FROM events ORDER BY rowid")


def rechain(es):
    """What somebody who knows the format would do after a change."""
    link = GENESIS
    with es.wiring.store.maintenance() as sql:
        for row in stored(es):
            link = chain(link, *row)
            sql.run("UPDATE events SET hash = ? WHERE rowid = ?", (link, row[0]))


def first(es, **options):
    found = es.events.verify(**options)
    assert not found.ok
    return found.first_bad_position, found.findings[0].check


@pytest.mark.both_databases
def test_a_sound_store_verifies_and_its_head_holds_as_the_log_grows(es):
    found = es.events.verify()
    assert (found.findings, found.position, found.views_checked) == ([], es.events.head(), True)
    finished(es, "other")
    assert es.events.verify(head=found.head).ok
    assert es.events.verify(head=found.head.partition(":")[2]).ok
    with pytest.raises(Invalid, match="64 hex digits"):
        es.events.verify(head="12")


def test_a_change_to_any_stored_event_is_found_at_its_position(es):
    for position, *_, state in stored(es):
        tamper(es, "UPDATE events SET state = ? WHERE rowid = ?", state.replace(b'"at":1', b'"at":2'), position)
        assert first(es) == (position, "chain")
        tamper(es, "UPDATE events SET state = ? WHERE rowid = ?", state, position)
    assert es.events.verify().ok


@pytest.mark.parametrize(
    ("statement", "position", "check"),
    [
        ("DELETE FROM events WHERE rowid = 9", 9, "chain"),
        ("UPDATE events SET topic = 'run.failed' WHERE rowid = 9", 9, "chain"),
        ("UPDATE events SET originator_id = 'x' WHERE rowid = 9", 9, "chain"),
        ("UPDATE events SET hash = x'00' WHERE rowid = 9", 9, "chain"),
        ("UPDATE events SET state = 'text' WHERE rowid = 9", 9, "chain"),
        ("UPDATE contents SET body = x'7b7d' WHERE position = 3", 3, "text"),
        ("UPDATE contents SET body = 'text' WHERE position = 3", 3, "text"),
        ("DELETE FROM contents WHERE position = 3", 3, "text"),
        ("INSERT INTO contents VALUES (4, x'00', x'7b7d')", 4, "text"),
    ],
)
def test_damage_to_the_log_or_its_text_is_named(es, statement, position, check):
    tamper(es, statement)
    assert first(es) == (position, check)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE runs SET status = 'completed' WHERE status = 'unknown'",
        "UPDATE runs SET changed = opened, version = 1, status = 'claimed'",
        "UPDATE jobs SET task = 'not JSON'",
        "DELETE FROM messages WHERE status = 'answered'",
        "INSERT INTO skips (id, opened, changed) VALUES ('x', 99999, 99999)",
        "UPDATE sessions_snapshots SET turns = 99",
        "DELETE FROM sessions_snapshots",
    ],
)
def test_a_view_that_differs_from_the_log_is_found_and_a_rebuild_repairs_it(es, statement):
    tamper(es, statement)
    assert {finding.check for finding in es.events.verify().findings} == {"view"}
    es.events.rebuild()
    assert es.events.verify().ok


def test_a_forbidden_transition_is_found_though_the_chain_is_whole(es):
    started = es.events.list(type="run.started")[1].position
    tamper(es, "UPDATE events SET topic = 'run.reaped' WHERE rowid = ?", started)
    rechain(es)
    assert first(es) == (started, "transition")


def test_a_broken_rule_is_found_though_the_chain_and_the_views_agree(es):
    lost = es.events.list(type="node.lost")[0].position
    changed = stored(es)[lost - 1][-1].replace(b'"dead"', b'"alive"')
    tamper(es, "UPDATE events SET state = ? WHERE rowid = ?", changed, lost)
    rechain(es)
    assert first(es) == (lost, "rule")


def test_only_a_noted_head_shows_a_log_that_was_shortened_or_rewritten_with_care(es):
    end = es.events.head()
    es.jobs.pause("other")
    noted = es.events.verify().head
    tamper(es, "DELETE FROM events WHERE rowid > ?", end)
    es.events.rebuild()
    assert es.events.verify().ok
    assert "shortened" in es.events.verify(head=noted).findings[0].problem
    es.jobs.pause("digest")
    assert "rewritten" in es.events.verify(head=noted).findings[0].problem


def test_a_damaged_index_is_a_finding(es, home):
    tamper(es, "CREATE INDEX extra ON events (topic)")
    es.wiring.store.close()
    file = home / "events.db"
    file.write_bytes(file.read_bytes().replace(b"ON events (topic)", b"ON events (state)"))
    assert "index extra" in verify_home(home).findings[0].problem


def test_a_mistyped_home_is_a_finding_and_is_not_made(tmp_path):
    assert "there is no store" in verify_home(tmp_path / "typo").findings[0].problem
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"TABLE contents (", b"TABLE contents\xff\xfe"),
        lambda data: b"",
        lambda data: b"junk" * 999,
        lambda data: data[: len(data) // 2],
    ],
)
def test_a_damaged_file_is_a_finding(es, home, damage):
    es.wiring.store.close()
    (home / "events.db").write_bytes(damage((home / "events.db").read_bytes()))
    assert [finding.check for finding in verify_home(home).findings] == ["file"]


@pytest.mark.both_databases
def test_without_views_only_the_streams_that_go_on_are_held(es, monkeypatch):
    monkeypatch.setattr(verify, "PAGE", 5)
    held, let_go = [], Replay.let_go

    def counting(replay, events):
        let_go(replay, events)
        held.append(sum(map(len, replay._folded.values())))

    monkeypatch.setattr(Replay, "let_go", counting)
    for _ in range(50):
        finished(es, "other")
    found = verify.verify(es.wiring.store.database, views=False)
    assert (found.findings, found.position, found.views_checked) == ([], es.events.head(), False)
    assert max(held[-25:]) <= 2 < max(held)
