"""Delivery by the real service, through stops and crashes."""

import signal

import pytest

from hermes_es.domain.notices import DUPLICATE
from tests.support.chat_services import HANG, TELEGRAM_TOKEN, services_fixture  # noqa: F401
from tests.support.programs import configure, shell_agent, wait_for


@pytest.fixture
def es(connect, services):
    return connect(services.config + "delivery.wrap = false\ndelivery.backoff_seconds = 0.05", clock=None)


def once(es, command, deliver="telegram:1"):
    es.jobs.add(schedule="in 0s", command=command, deliver=deliver)


def statuses(es):
    return [delivery.status for delivery in reversed(es.deliveries.list())]


@pytest.mark.parametrize(("crashes", "status"), [(1, "delivered"), (2, "failed")])
def test_after_a_crash_in_mid_send_a_text_goes_once_more_marked_and_no_more(es, serve, services, crashes, status):
    services.script.extend([HANG] * crashes)
    once(es, "echo report")
    for life in range(crashes):
        served = serve()
        wait_for(lambda life=life: len(services.taken) == life + 1, "the send")
        served.kill()
    served = serve()
    wait_for(lambda: statuses(es) == [status], "the delivery's end")
    served.kill()
    serve().stop()
    assert services.texts() == ["report", f"{DUPLICATE}\nreport"]
    assert [run.status for run in es.runs.list()] == ["completed"]


def test_a_stop_waits_for_a_send_in_flight(es, serve, services):
    services.script.append(HANG)
    once(es, "echo report")
    served = serve()
    wait_for(lambda: services.taken, "the send")
    served.process.send_signal(signal.SIGTERM)
    wait_for(lambda: any(event.type == "node.draining" for event in es.events.list()), "the drain")
    assert served.process.poll() is None
    services.released.set()
    assert served.process.wait(60) == 0
    assert (statuses(es), services.texts()) == (["delivered"], ["report"])


def test_a_send_that_outlasts_the_drain_is_in_doubt_in_the_next_life(es, serve, services, home, cli):
    configure(home, "recovery.drain_seconds = 0.1")
    services.script.append(HANG)
    once(es, "echo report")
    served = serve()
    wait_for(lambda: services.taken, "the send")
    assert served.stop() == 0
    cli("cron", "tick")
    assert services.texts() == ["report", f"{DUPLICATE}\nreport"]


def test_replies_keep_their_order_in_each_chat_through_failures(es, serve, services, home):
    shell_agent(home, "cat")
    configure(home, 'queue.mode = "fifo"')
    services.script.extend([(502, TELEGRAM_TOKEN), None, (429, {"parameters": {"retry_after": 0.2}}), (500, "")])
    served = serve()
    for number in range(6):
        for chat in "12":
            served.send(str(number), chat, platform="telegram")
    wait_for(lambda: statuses(es) == ["delivered"] * 12, "all replies")
    assert services.texts("1") == services.texts("2") == list("012345")
    served.stop()
    assert TELEGRAM_TOKEN not in served.log.read_text() + str(es.events.list())


def test_a_failing_job_alerts_once_and_says_once_that_it_has_recovered(es, serve, services, home):
    es.jobs.add("probe", schedule="every 1s", command="test -e mended", failure_deliver="webhook")
    serve()
    wait_for(lambda: len(es.runs.list(status="failed")) >= 3, "three failures")
    (home / "mended").touch()
    wait_for(lambda: len(es.runs.list(status="completed")) >= 2 and set(statuses(es)) == {"delivered"}, "recovery")
    alert, recovery = services.texts()
    assert "probe failed" in alert and "probe has recovered" in recovery


def test_the_service_expires_a_text_that_cannot_be_sent_in_time(es, serve, services):
    services.script.append((429, "slow down", {"Retry-After": "3600"}))
    once(es, "echo report")
    serve(env={"HERMES_ES_DELIVERY__EXPIRE_SECONDS": "1"})
    wait_for(lambda: statuses(es) == ["expired"], "the expiry")
    assert not services.taken


def test_a_tick_delivers_and_the_outbox_shows_and_resends_what_failed(es, services, cli):
    services.script.append((401, {"description": "Unauthorized"}))
    once(es, "echo report")
    assert "failed" in cli("cron", "tick").stdout
    heading, row = cli("outbox", "--status", "failed").stdout.splitlines()
    assert heading.split()[:2] == ["DELIVERY", "QUEUED"] and row.endswith("Telegram answered 401: Unauthorized")
    for verb in ("drop", "release"):
        assert "failed" in cli("outbox", verb, row.split()[0], code=1).stderr
    cli("outbox", "resend", row.split()[0])
    assert cli("cron", "tick", env={"PYTHONWARNINGS": "always::ResourceWarning"}).stderr == ""
    assert [(row["status"], row["text"]) for row in cli.json("outbox", "-n", 1)] == [("delivered", "report")]
