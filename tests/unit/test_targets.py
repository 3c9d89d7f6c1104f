"""Where a result goes, and whether it goes at all."""

import pytest

from hermes_es.domain.address import Address, read_target
from hermes_es.domain.delivery import is_silent, resolve

ORIGIN = Address(platform="discord", chat_id="5", thread_id="6")
HOMES = {"telegram": "-100:45", "discord": "9"}


@pytest.mark.parametrize(
    ("text", "chat", "thread"),
    [
        ("Telegram:-100123:45", "-100123", "45"),
        ("slack:C01:17.2", "C01", "17.2"),
        ("matrix:!room:server.example", "!room:server.example", ""),
        ("matrix:!room:server.example:$event", "!room:server.example", "$event"),
        ("email:a:b@mail.example", "a:b@mail.example", ""),
    ],
)
def test_a_thread_is_told_from_a_colon_in_a_chats_id(text, chat, thread):
    assert (read_target(text).chat_id, read_target(text).thread_id) == (chat, thread)


@pytest.mark.parametrize(
    ("targets", "origin", "homes", "chats"),
    [
        ("local", ORIGIN, HOMES, []),
        ("origin", ORIGIN, HOMES, ["discord:5:6"]),
        ("origin", None, HOMES, ["telegram:-100:45"]),
        ("origin", None, {}, []),
        ("discord,telegram", ORIGIN, HOMES, ["discord:5:6", "telegram:-100:45"]),
        ("all,discord:9,webhook", None, HOMES, ["telegram:-100:45", "discord:9", "webhook"]),
    ],
)
def test_targets_are_resolved_and_no_chat_is_named_twice(targets, origin, homes, chats):
    assert list(map(str, resolve(targets.split(","), origin, homes))) == chats


@pytest.mark.parametrize("text", ["", " \n", "[SILENT]", "[silent] all well", "all well\n NO  REPLY ", "no_reply\r\nx"])
def test_a_result_can_ask_for_silence(text):
    assert is_silent(text)


@pytest.mark.parametrize("text", ["use [SILENT] next time", "a\nSILENT\nb", "Silent night"])
def test_a_mention_of_silence_is_not_a_request_for_it(text):
    assert not is_silent(text)
