"""`es.turns`, as a program with its own gateway uses it."""

import asyncio

import pytest

import hermes_es

pytestmark = pytest.mark.both_databases


def take(es, text):
    es.queue.send(text)
    return es.turns.next()


def test_the_text_to_send_is_given_once(es):
    turn = take(es, "hello")
    assert es.turns.complete(turn.id, "hi").text == "hi"
    assert es.turns.complete(turn.id, "hi").text == ""


def test_the_text_tells_of_a_reset_before_the_reply(connect, clock):
    es = connect('session_reset = { mode = "idle", idle_minutes = 1 }')
    es.turns.complete(take(es, "one").id, "1", agent_session="theirs")
    second = take(es, "two")
    assert second.agent_session == "theirs"
    es.turns.complete(second.id, "2")
    clock.advance("61s")
    third = take(es, "three")
    assert (third.agent_session, es.turns.history(third.id)) == (None, [])
    notice, reply = es.turns.complete(third.id, "3").text.split("\n\n")
    assert (notice.startswith("Session has been reset"), reply) == (True, "3")


def test_a_failure_tells_the_user_only_its_first_line(es):
    ended = es.turns.fail(take(es, "hello").id, "the model is down\nTraceback: secret")
    assert (ended.status, ended.text) == ("failed", "Your message could not be answered: the model is down")


def test_a_stopped_turn_has_nothing_to_send(es):
    turn = take(es, "hello")
    es.queue.send("/stop")
    with pytest.raises(hermes_es.Refused):
        es.turns.progress(turn.id)
    ended = es.turns.complete(turn.id, "too late")
    assert (ended.status, ended.text) == ("stopped", "")


def test_the_same_calls_can_be_awaited(home):
    async def main():
        async with hermes_es.connect_async(home) as es:
            session = await es.sessions.get_or_create("irc", "#ops", has_active_processes=lambda key: False)
            receipt = await es.queue.send("hello", platform="irc", chat_id="#ops")
            assert receipt.session_id == session.session_id
            waiting = asyncio.create_task(es.queue.wait(receipt.id, timeout=60))
            await es.turns.complete((await es.turns.next(receipt.session_key)).id, "hi")
            return (await waiting).reply

    assert asyncio.run(main()) == "hi"
