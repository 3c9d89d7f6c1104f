import pytest

from hermes_es import Invalid
from tests.support.past import SENDS, busy_day


@pytest.fixture
def es(connect, clock):
    es = connect(SENDS)
    busy_day(es, clock)
    return es


def test_an_edit_shows_only_what_it_changed_in_either_direction(es):
    before = es.events.head()
    es.jobs.edit("other", command="false")
    (change,) = es.history.diff(before).changes
    assert (change.subject, change.change) == ("job other", "changed")
    assert change.fields.keys() == {"task.command", "defined"}
    assert change.fields["task.command"] == ("true", "false")
    assert es.history.diff(before + 1, before).changes[0].fields["task.command"] == ("false", "true")
    assert es.history.diff(before, before).changes == []


@pytest.mark.both_databases
def test_the_steps_add_up_to_the_diff(es):
    start, summed = es.events.head(at="00:40"), {}
    for position in range(start + 1, es.events.head() + 1):
        for change in es.history.step(position).changes:
            for name, (old, new) in change.fields.items():
                first, latest = summed.get((change.view, change.id, name), (old, old))
                assert (latest or None) == (old or None)
                summed[change.view, change.id, name] = (first, new)
    changes = es.history.diff(start).changes
    assert {change.view for change in changes} >= {
        "jobs",
        "runs",
        "sessions",
        "messages",
        "turns",
        "deliveries",
        "nodes",
    }
    whole = {(change.view, change.id, name): new for change in changes for name, (_, new) in change.fields.items()}
    assert whole == {key: new for key, (old, new) in summed.items() if (old or None) != (new or None)}


def test_a_restart_is_one_command_for_at_and_single_events_for_step(es):
    lost = es.events.list(type="node.lost")[0].position
    assert es.history.diff(lost - 1, lost).changes == []
    (node,) = es.history.step(lost).changes
    assert node.fields["status"] == ("running", "lost")
    (run,) = es.history.step(lost + 1).changes
    assert run.fields["status"] == ("running", "unknown")


def test_a_long_diff_is_cut_at_its_limit_and_says_so(es):
    cut, whole = es.history.diff(0, limit=3), es.history.diff(0)
    assert (cut.changes, cut.truncated, whole.truncated) == (whole.changes[:3], True, False)
    with pytest.raises(Invalid, match="no position 0"):
        es.history.step(0)
