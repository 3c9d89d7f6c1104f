"""Results and alerts on their way to a chat, on a clock that the test moves."""

import asyncio

import pytest

from hermes_es.api import working
from hermes_es.domain.delivery import DeliveryHeld
from hermes_es.domain.errors import Refused
from hermes_es.domain.notices import DUPLICATE
from hermes_es.domain.times import SECOND, instant
from projections.outbox import DELIVERIES
from tests.support.chat_services import DROP, services_fixture  # noqa: F401

BAD_GATEWAY = (502, "Bad Gateway")
both = pytest.mark.both_databases


@pytest.fixture
def es(connect, services):
    return connect(services.config + "delivery.wrap = false\ndelivery.expire_seconds = 3600")


def run(es, output="done", error=None, deliver="telegram:1", **fields):
    """Record a run of the job that delivers there."""
    if deliver not in [job.id for job in es.jobs.list()]:
        es.jobs.add(deliver, name="backup", schedule="manual", deliver=deliver, **fields)
    id = es.runs.start(es.runs.claim(deliver).id).id
    return (es.runs.fail(id, error, output=output) if error else es.runs.complete(id, output)).id


def flush(es):
    """One short life of a node. Returns the newest delivery."""
    asyncio.run(working.tick(es.wiring))
    return next(iter(es.deliveries.list(limit=1)), None)


@both
def test_a_run_is_completed_while_its_delivery_fails_once_and_for_all(es, services, clock):
    id = run(es, deliver="telegram:404")
    for _ in range(5):
        delivery = flush(es)
        clock.advance("1m")
    assert (es.runs.get(id).status, es.runs.get(id).delivery) == ("completed", "failed")
    assert (services.requests, delivery.attempts) == (1, 1)
    assert "chat not found" in delivery.error


@both
def test_only_the_delivery_is_retried_and_the_wait_doubles(es, services, clock):
    services.script.extend([BAD_GATEWAY] * 3)
    run(es, retries=3)
    for seconds in (2, 4, 8):
        retry_at = instant(flush(es).next_attempt_at)
        assert retry_at - clock.at == seconds * SECOND
        clock.run_until(retry_at - 1)
        assert flush(es).status == "pending"
        clock.run_until(retry_at)
    assert (flush(es).status, services.requests, services.texts()) == ("delivered", 4, ["done"])
    assert len(es.runs.list()) == 1


def test_retry_after_outranks_the_back_off(es, services, clock):
    services.script.append((429, {"ok": False, "parameters": {"retry_after": 900}}))
    run(es)
    assert instant(flush(es).next_attempt_at) - clock.at == 900 * SECOND


@both
def test_a_chat_that_is_stuck_keeps_its_order_and_holds_up_no_other(es, services, clock):
    services.script.append(BAD_GATEWAY)
    run(es, "first")
    flush(es)
    for text, target in [("second", "telegram:1"), ("elsewhere", "discord:1"), ("third", "telegram:1")]:
        run(es, text, deliver=target)
    flush(es)
    assert services.texts() == ["elsewhere"]
    clock.advance("2s")
    flush(es)
    assert services.texts() == ["elsewhere", "first", "second", "third"]


def test_a_retry_goes_on_from_the_missing_part_and_only_the_part_in_doubt_is_marked(es, services, clock):
    services.script.extend([None, DROP, None, BAD_GATEWAY, DROP])
    run(es, "\n".join(letter * 4000 for letter in "abc"))
    for seconds in (2, 2, 4):  # a part that gets through starts the back-off afresh
        assert flush(es).status == "pending"
        clock.advance(f"{seconds}s")
    assert (flush(es).status, flush(es).possible_duplicate) == ("delivered", True)
    assert [text.replace(DUPLICATE + "\n", "!")[:2] for text in services.texts()] == ["aa", "bb", "!b", "cc", "!c"]


def test_a_text_in_doubt_goes_once_more_under_the_same_key_and_never_a_third_time(es, services, clock):
    services.script.extend([DROP] * 5)
    run(es, deliver="webhook")
    for _ in range(4):
        delivery = flush(es)
        clock.advance("1m")
    assert [taken.body["data"]["possible_duplicate"] for taken in services.taken] == [False, True]
    assert {taken.headers["webhook-id"] for taken in services.taken} == {f"{delivery.id}-0"}
    assert delivery.status == "failed" and "may have arrived" in delivery.error


@both
def test_after_an_outage_old_texts_expire_with_a_record_and_fresh_ones_go(es, services, clock):
    for number in range(110):
        run(es, str(number))
        clock.advance("8m")
    flush(es)
    assert services.texts() == [str(number) for number in range(103, 110)]
    assert len(es.deliveries.list(status="expired")) == 103


def test_a_text_that_keeps_failing_expires_with_its_last_error(es, services, clock):
    services.script.append((503, "down", {"Retry-After": "99999"}))
    run(es)
    flush(es)
    clock.advance("1h")
    assert (flush(es).status, flush(es).error) == ("expired", "Telegram answered 503: down")


def test_a_silent_result_is_kept_and_not_sent(es):
    id = run(es, "[SILENT] nothing new")
    assert (flush(es), es.runs.output(id).output) == (None, "[SILENT] nothing new")


def test_each_target_has_a_delivery_of_its_own_under_the_jobs_name(connect, services):
    es = connect(services.config + 'delivery.home.discord = "9"')
    id = run(es, deliver="local,discord,discord:9,telegram:404")
    flush(es)
    assert services.texts("9") == ["backup\n\ndone"]
    assert [delivery.status for delivery in es.deliveries.list(work=id)] == ["failed", "delivered"]


def test_a_huge_result_is_sent_as_its_head_and_tail_and_stored_whole(es, services):
    id = run(es, output := "a" * 150_000 + "b" * 150_000, deliver="webhook")
    flush(es)
    head, note, tail = services.texts()[0].split("\n")
    assert (head, tail) == ("a" * 100_000, "b" * 100_000) and "100000 characters are left out" in note
    assert es.runs.output(id).output == output


def test_a_platform_with_no_sender_fails_and_says_so(es):
    run(es, deliver="slack:C1")
    assert flush(es).status == "failed"
    assert flush(es).error == "no sender is configured for slack; `hermes-es doctor` names the setting"


def test_a_command_that_lacks_the_token_leaves_a_retry_to_one_that_has_it(es, connect, services, clock):
    services.script.append(BAD_GATEWAY)
    run(es)
    flush(es)
    clock.advance("1m")
    passing = connect()
    passing.wiring.senders = {}
    assert (flush(passing).status, flush(es).status) == ("pending", "delivered")


@both
def test_repeated_failures_are_folded_and_recovery_is_told_once(es, services, clock):
    for pause in ("1h", "1h", "22h", "1s"):
        run(es, "some text", error="disk full")
        flush(es)
        clock.advance(pause)
    for _ in range(2):
        run(es, "[SILENT]")
    flush(es)
    first, reminder, recovery = services.texts()
    assert first.startswith("Job backup failed") and first.endswith("disk full.")
    assert reminder.endswith("That makes 4 problems in a row.")
    assert recovery == "Job backup has recovered, after 4 problems."


def test_an_alert_that_cannot_be_sent_has_its_own_record(es):
    id = run(es, error="boom", failure_deliver="telegram:404")
    assert (flush(es).kind, flush(es).status, es.runs.get(id).delivery) == ("alert", "failed", "failed")


def test_a_failure_that_will_be_retried_raises_no_alert_until_the_last_try(es, services, clock):
    es.jobs.add("job", schedule="in 1m", command="exit 3", retries=1, deliver="telegram:1")
    for alerts in (0, 1):
        clock.advance("1m")
        flush(es)
        assert len(services.taken) == alerts
    assert "exited with code 3" in services.texts()[0]


def test_unknown_and_overdue_runs_alert_the_operator_too(connect, services, clock):
    es, owner = connect(services.config + 'alerts.deliver = ["discord:2"]'), connect()
    es.jobs.add("job", schedule="@hourly", command="true")
    owner.runs.claim("job")
    owner.wiring.node.release()
    flush(es)
    clock.advance("1h20m")
    flush(es)
    unknown, overdue, recovered = services.texts("2")
    assert "outcome is unknown" in unknown and "overdue by 20m" in overdue and "recovered" in recovered


def test_a_held_text_waits_for_release_and_goes_marked(es, services):
    run(es)
    (queued,) = es.deliveries.list()
    es.wiring.store.execute(lambda tx: tx.append(DELIVERIES, queued.id, DeliveryHeld()), "test")
    assert flush(es).status == "held"
    es.deliveries.release(queued.id[:8])
    flush(es)
    assert services.texts() == [f"{DUPLICATE}\ndone"]
    with pytest.raises(Refused, match="only a held one"):
        es.deliveries.release(queued.id)


def test_a_dropped_text_is_not_sent_unless_it_is_queued_again(es, services):
    run(es)
    (queued,) = es.deliveries.list()
    with pytest.raises(Refused, match="still pending"):
        es.deliveries.resend(queued.id)
    es.deliveries.drop(queued.id)
    assert (flush(es).status, services.requests) == ("failed", 0)
    with pytest.raises(Refused, match="already ended"):
        es.deliveries.drop(queued.id)
    es.deliveries.resend(queued.id)
    assert (flush(es).status, services.texts()) == ("delivered", ["done"])


def test_a_sender_that_raises_fails_its_own_attempt_only(es, services, caplog):
    class Broken:
        def split(self, text):
            raise RuntimeError("a bug")

    es.wiring.senders = {**es.wiring.senders, "discord": Broken()}
    run(es)
    run(es, deliver="discord:1")
    assert (flush(es).error, services.texts()) == ("the sender raised RuntimeError", ["done"])
    assert "a bug" in caplog.text
