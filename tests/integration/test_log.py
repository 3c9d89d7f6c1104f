import pytest

from hermes_es import Invalid, NotFound
from hermes_es.domain.machine import Event
from hermes_es.history import lines, search
from hermes_es.store import log
from projections import EVENTS
from tests.support.past import SENDS, busy_day, exchange, finished


def places(events):
    return [event.position for event in events]


@pytest.mark.both_databases
def test_a_subject_has_exactly_its_own_events_however_the_pages_fall(connect, clock, monkeypatch):
    es = connect(SENDS)
    slow = busy_day(es, clock)
    for _ in range(340):  # the run that was open all along now ends over a thousand positions after it began
        finished(es, "other")
    es.runs.complete(slow, "late")
    everything, key = es.events.list(), "agent:main:telegram:dm:0"

    def belonging(stream, *fields):
        streams = {stream, *(e.stream for e in everything if stream in map(e.data.get, fields))}
        return [event.position for event in everything if event.stream in streams]

    chat = next(event.stream for event in everything if event.data.get("key") == key)
    cases = [
        ({"job": "digest"}, belonging(everything[0].stream, "job", "subject")),
        ({"run": slow[:8]}, belonging(slow, "work")),
        ({"session": key}, belonging(chat, "subject")),
    ]
    for size in (2, 7, 500):
        monkeypatch.setattr(search, "PAGE", size)
        for subject, expected in cases:
            assert places(es.events.list(**subject)) == expected
            assert places(es.events.list(**subject, newest_first=True)) == expected[::-1]
            assert places(es.events.list(**subject, after=expected[-2])) == expected[-1:]
            assert places(es.events.list(**subject, before=expected[5], newest_first=True, limit=3)) == expected[4:1:-1]


@pytest.mark.both_databases
def test_type_actor_time_and_position_narrow_the_log(es, clock):
    busy_day(es, clock)
    everything = es.events.list()
    assert places(everything) == list(range(1, es.events.head() + 1))
    assert {e.type for e in es.events.list(type="node,*.unknown")} == {"node.started", "node.lost", "run.unknown"}
    assert es.events.list(actor="serve") == [event for event in everything if event.actor == "serve"] != []
    assert {f"{e.at:%H:%M}" for e in es.events.list(since="00:20", until="00:30")} == {"00:20", "00:30"}
    assert es.events.list(at="00:10") == [event for event in everything if f"{event.at:%H:%M}" <= "00:10"]
    assert len(es.events.list(job="other", type=["run.completed"], since="15m ago")) == 2
    assert es.events.list(limit=0) == es.events.list(after=10**30) == es.events.list(before=-5) == []


def test_a_wrong_filter_is_named(es):
    with pytest.raises(Invalid, match=r"no event type 'run\.done'; try .*run\.completed"):
        es.events.list(type="run.done")
    with pytest.raises(NotFound, match="no job 'nobody'"):
        es.events.list(job="nobody")
    with pytest.raises(Invalid, match="only one of"):
        es.events.list(job="a", run="b")
    with pytest.raises(TypeError, match="no filter 'jobs'"):
        es.events.list(jobs="a")


def test_a_page_ends_early_once_it_holds_much_text(es, monkeypatch):
    es.jobs.add("big", schedule="manual")
    for _ in range(4):
        finished(es, "big", "x" * 1000)
    monkeypatch.setattr(log, "PAGE_BYTES", 1500)
    found = search.Search(0, es.events.head(), topics=["run.completed"])
    assert list(search.pages(es.wiring.store.read, found, lambda _, page: len(page), ["run.completed"])) == [2, 2]
    pages = list(log.pages(es.wiring.store.database, 0, es.events.head(), log.WITH_TEXT))
    assert [sum(record.event.topic == "run.completed" for record in page) for page in pages] == [2, 2]
    assert [record.position for page in pages for record in page] == list(range(1, es.events.head() + 1))


def test_an_edit_shows_the_old_and_the_new_value_even_at_the_end_of_a_long_prompt(es):
    es.jobs.add("digest", schedule="every 1h", prompt="word " * 100 + "in English")
    es.jobs.edit("digest", schedule="every 2h", prompt="word " * 100 + "in German")
    summary = es.events.list(type="job.edited")[0].summary
    assert "schedule 'every 1h' → 'every 2h'" in summary
    assert "in English' → " in summary
    assert "in German'" in summary


def test_a_summary_is_one_line_without_control_characters(es):
    exchange(es, "two\nlines \x1b[2J {braces} | bar")
    (event,) = es.events.list(type="message.accepted")
    assert event.summary.endswith(r"'two\nlines \x1b[2J {braces} | bar'")
    assert event.subject == "session agent:main:cli:dm:1"


def test_an_event_without_a_template_shows_its_fields():
    class Watered(Event):
        topic = "plant.well_watered"
        litres: int
        due_at: int

    assert lines.summary(Watered(litres=2, due_at=0), "UTC") == "well watered: litres 2, due_at 1970-01-01 00:00:00 UTC"


def test_every_template_names_only_fields_that_its_event_has():
    for topic, template in lines._LINES.items():
        named = {field.partition(".")[0] for _, field, _, _ in lines.Formatter().parse(template) if field}
        assert named <= set(EVENTS[topic].model_fields), topic


def test_following_gives_the_last_few_and_then_what_is_new(es):
    for name in "abc":
        es.jobs.add(name, schedule="manual")
    events = es.events.follow(last=2, type="job")
    assert [next(events).subject, next(events).subject] == ["job b", "job c"]
    finished(es, "a")
    es.jobs.remove("a")
    assert next(events).type == "job.removed"


@pytest.mark.parametrize(
    "ask",
    [
        lambda es, limit: es.events.list(limit=limit),
        lambda es, limit: [next(es.events.follow(last=limit))],
        lambda es, limit: es.history.diff(0, limit=limit).changes,
        lambda es, limit: es.history.whatif(rule="age", limit=limit).divergences,
    ],
)
def test_a_limit_may_be_of_any_size_but_not_negative(es, clock, ask):
    es.jobs.add("slow", schedule="manual")
    run = es.runs.start(es.runs.claim("slow").id)
    for _ in range(4):
        clock.advance("1h")
        es.runs.progress(run.id)
    assert ask(es, 10**30) == ask(es, 100) != []
    with pytest.raises(Invalid, match="cannot be negative"):
        ask(es, -1)


@pytest.mark.parametrize("filters", [{}, {"job": "a"}, {"type": "job.paused"}, {"actor": "nobody"}])
def test_the_last_few_are_the_end_of_the_whole_list(es, filters):
    for job in "ab":
        es.jobs.add(job, schedule="manual")
    for job in "abab":
        es.runs.complete(es.runs.start(es.runs.claim(job).id).id)
        es.jobs.resume(es.jobs.pause(job).id)
    whole = es.events.list(**filters)
    for last in (0, 1, 3, 10**30):
        assert list(es.events.each(last=last, **filters)) == whole[max(len(whole) - last, 0) :]
