"""Agents, files and calls that do not behave as the usual ones do."""

import asyncio
import json
import os
from operator import attrgetter

import pytest

from hermes_es import Invalid, Outcome, Refused
from hermes_es.adapters.agents.function import FunctionAgent
from hermes_es.api import working
from hermes_es.domain.times import utc
from hermes_es.settings import load_settings
from tests.support.clock import at


async def cancelled(request):
    raise asyncio.CancelledError


async def claims_an_interruption(request):
    return Outcome(reason="interrupted")


async def garbles(request):
    return Outcome(output="ok", stderr=b"\xff".decode(errors="surrogateescape"))


@pytest.mark.parametrize(
    ("agent", "status"), [(cancelled, "failed"), (claims_an_interruption, "failed"), (garbles, "completed")]
)
def test_however_an_agent_ends_it_is_called_once(es, agent, status):
    calls = []

    async def counted(request):
        calls.append(request.message)
        assert len(calls) <= 2
        return await agent(request)

    es.wiring.agent = FunctionAgent(counted)
    es.jobs.add("job", schedule="manual", prompt="work")
    asyncio.run(working.run_job(es.wiring, "job"))
    asyncio.run(working.answer(es.wiring, es.queue.send("talk").session_key))
    assert (calls, es.runs.list()[0].status, es.turns.list()[0].status) == (["work", "talk"], status, status)


@pytest.mark.parametrize(("catch_up", "days"), [("once", [4, 4, 7]), ("all", [4, 4, 5, 6, 7]), ("skip", [4, 4])])
def test_a_retry_that_waited_through_an_outage_does_not_defeat_catch_up(es, clock, catch_up, days):
    es.jobs.add("job", schedule="0 3 * * *", command="true", retries=1, catch_up=catch_up)
    clock.run_until("2027-01-04 03:00")
    es.runs.fail(es.runs.claim_due()[0].id)
    clock.run_until("2027-01-07 09:00")
    while due := es.runs.claim_due():
        es.runs.complete(es.runs.start(due[0].id).id)
    assert [run.scheduled_for.day for run in reversed(es.runs.list())] == days
    assert {skip.reason for skip in es.jobs.skips()} <= {"missed"}


def test_a_worker_gets_a_due_job_that_stands_behind_a_skipped_one(es, clock):
    es.jobs.add("stale", schedule="0 1 * * *", command="true", catch_up="skip")
    es.jobs.add("wanted", schedule="0 2 * * *", command="true")
    clock.run_until("2027-01-04 09:00")
    assert [run.job_id for run in es.runs.claim_due()] == ["wanted"]


def test_a_new_zone_does_not_run_a_finished_one_shot_again(es, clock):
    es.jobs.add("job", schedule="in 30m", command="true")
    clock.advance("30m")
    es.runs.claim_due()
    assert es.jobs.edit("job", tz="Europe/Berlin").state == "completed"


def test_a_late_result_does_not_hide_the_output_of_a_completed_run(es):
    es.jobs.add("job", schedule="manual")
    with es.runs.track("job") as run:
        run.output = "sent"
    assert es.runs.fail(run.id, "too late").late_result
    assert es.runs.output(run.id).output == "sent"


def test_forgetting_a_name_that_several_jobs_have_had_asks_for_ids(es):
    first = es.jobs.add(schedule="manual", name="digest")
    es.jobs.remove("digest")
    second = es.jobs.add(schedule="manual", name="digest")
    with pytest.raises(Invalid, match=f"{first.id}, {second.id}"):
        es.history.forget(job="digest")
    assert first.id in es.history.forget(job=second.id).kept[0]


def test_a_command_without_the_token_leaves_an_alert_to_the_service(es):
    es.jobs.add("job", schedule="manual", deliver="webhook:ops")
    es.runs.claim("job")
    es.wiring.node.release()
    asyncio.run(working.run_command(es.wiring, "other", ["true"], "true"))
    assert [(alert.kind, alert.status) for alert in es.deliveries.list()] == [("alert", "pending")]


def test_exec_keeps_its_latest_command_and_is_judged_as_a_command(connect):
    es = connect("liveness.script_seconds = 0")
    es.jobs.add("prompted", schedule="manual", prompt="work")
    for job, command in (("made", "true"), ("made", "false"), ("prompted", "true")):
        asyncio.run(working.run_command(es.wiring, job, [command], command))
    assert [job.command for job in es.jobs.list()] == ["", "false"]
    assert [claim.data["bound"] for claim in es.events.list(type="run.claimed")] == [None] * 3


def test_a_crash_that_no_sweep_has_seen_is_told(es):
    es.jobs.add("job", schedule="manual")
    run = es.runs.claim("job")
    es.wiring.node.release()
    assert f"Node {run.node} (library) is gone" in es.history.why(run.id).answer
    assert f"Node {run.node} (library) is gone" in es.recovery.health().problems[-1]


def test_a_reset_is_told_once_to_a_program_that_uses_both_kinds_of_call(es):
    es.sessions.reset(es.sessions.get_or_create("irc", "1").key)
    assert es.sessions.get_or_create("irc", "1").notice
    es.queue.send("hello", platform="irc", chat_id="1")
    assert es.turns.complete(es.turns.next().id, "hi").text == "hi"


@pytest.mark.parametrize(("config", "first"), [("timezone: Europe/Berlin", "07:00"), (None, "08:00")])
def test_a_jobs_file_from_another_zone_has_one_slot_a_day(es, tmp_path, caplog, config, first):
    job = {
        "id": "a",
        "prompt": "x",
        "schedule": {"kind": "cron", "expr": "0 8 * * *"},
        "next_run_at": "2027-01-04T08:00:00+01:00",
    }
    (tmp_path / "cron").mkdir()
    (tmp_path / "cron/jobs.json").write_text(json.dumps([job]))
    if config:
        (tmp_path / "config.yaml").write_text(config)
    es.jobs.load(tmp_path / "cron/jobs.json")
    assert es.jobs.upcoming("a", 2) == [utc(at(f"2027-01-0{day} {first}")) for day in (4, 5)]
    assert ("read in UTC" in caplog.text) == (config is None)


def test_an_export_cursor_keeps_to_its_table(es, tmp_path):
    es.jobs.add("job", schedule="manual")
    es.history.export(tmp_path / "runs", table="runs", cursor="k")
    with pytest.raises(Refused, match="follows the runs"):
        es.history.export(tmp_path / "events", cursor="k")


@pytest.mark.both_databases
def test_ids_too_long_to_index_are_refused(es):
    def noise():
        return "".join(chr(0x4E00 + byte) for byte in os.urandom(500))

    with pytest.raises(Invalid, match="too long"):
        es.queue.send("hello", chat_id=noise(), thread_id=noise())


@pytest.mark.both_databases
def test_rare_types_are_found_in_order_from_either_end(es):
    es.jobs.add("job", schedule="manual")
    for _ in range(4):
        es.jobs.pause("job")
        es.jobs.resume("job")
    for newest_first, positions in ((False, [2, 3, 4]), (True, [9, 8, 7])):
        found = es.events.list(type="job.resumed,job.paused", newest_first=newest_first, limit=3)
        assert [event.position for event in found] == positions


def test_an_agent_command_may_be_one_line(home):
    assert load_settings(home, {"HERMES_ES_AGENT__COMMAND": "tr 'a b' x"}).agent.command == ("tr", "a b", "x")


@pytest.mark.parametrize(
    "call", ["runs.start", "runs.claim", "jobs.pause", "queue.get", "sessions.get", "deliveries.drop", "history.why"]
)
def test_a_report_in_place_of_its_id_is_named_as_the_mistake(es, call):
    es.jobs.add("job", schedule="manual", command="true")
    with pytest.raises(Invalid, match="must be text, and this is of type RunReport"):
        attrgetter(call)(es)(es.runs.claim("job"))
