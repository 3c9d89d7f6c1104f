"""Each sender, over real HTTP, against services that enforce the real ones' rules."""

import asyncio
import json
import logging
import re
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from hermes_es.adapters.senders import configured_senders, parts
from hermes_es.adapters.senders.webhook import sign
from hermes_es.domain.address import read_target
from hermes_es.domain.errors import Invalid
from hermes_es.domain.notices import DUPLICATE
from hermes_es.settings import load_settings
from hermes_es.settings.delivery import signing_key
from tests.support.chat_services import (
    DISCORD_TOKEN,
    DROP,
    HANG,
    TELEGRAM_TOKEN,
    WEBHOOK_PATH,
    services_fixture,  # noqa: F401
)
from tests.support.programs import configure, wait_for

EACH = pytest.mark.parametrize("target", ["telegram:7", "discord:7", "webhook"])


@pytest.fixture
def send(home, services):
    """Sends each part of a text, and returns the first failure. Keywords override settings."""
    configure(home, services.config)

    def send(target, text="hello", key="key", mark="", **overrides):
        environ = {f"HERMES_ES_{name.upper()}": value for name, value in overrides.items()}
        address = read_target(target)
        sender = configured_senders(load_settings(home, environ))[address.platform]

        async def each_part():
            for index, part in enumerate(sender.split(text)):
                if failure := await sender.send(address, mark + part, f"{key}-{index}"):
                    return failure
            return None

        return asyncio.run(each_part())

    return send


@pytest.mark.parametrize("target", ["telegram:7", "discord:7"])
@pytest.mark.parametrize("piece", ["x", "😀", "*", "a line of 字\n", "word ", "- [x](https://a.example/b_c) @you\n"])
def test_a_long_text_arrives_whole_in_parts_that_fit_under_the_duplicate_mark(send, services, target, piece):
    text = piece * (9000 // len(piece))
    assert send(target, text, mark=DUPLICATE + "\n") is None
    shown = [re.sub(r"\\(.)", r"\1", part) if "discord" in target else part for part in services.texts()]
    assert 3 <= len(shown) <= 10
    assert "".join(part.removeprefix(DUPLICATE + "\n") for part in shown) == text
    assert all(part.endswith(piece) for part in shown)


@settings(max_examples=150)
@given(st.text("ab \n*", max_size=300), st.integers(2, 40))
def test_splitting_loses_nothing_but_blank_parts(text, room):
    def size(part):
        return len(part) + part.count("*")

    found = parts.split(text, len(DUPLICATE) + 1 + room, size)
    assert all(part.strip() and size(part) <= room for part in found)
    assert "".join("".join(found).split()) == "".join(text.split())


def test_telegram_takes_text_as_text_and_notifies_nobody(send, services):
    text = "😀 <b>*hi*</b> @alice, me@mail.example https://blog.example/@bob"
    send("telegram:-100123:45", text)
    assert services.taken[0].body == {
        "chat_id": "-100123",
        "message_thread_id": 45,
        "text": text,
        "entities": [{"type": "code", "offset": 15, "length": 6}],
        "link_preview_options": {"is_disabled": True},
    }


def test_more_mentions_than_telegram_has_entities_for_share_one(send, services):
    send("telegram:7", "to " + "@abcd " * 101)
    assert services.taken[0].body["entities"] == [{"type": "code", "offset": 3, "length": 605}]


def test_discord_takes_text_as_text_and_notifies_nobody(send, services):
    send("discord:7:8", "# @everyone <@1> **b** ||s|| [a](https://x.example/a_b) \\\n> q\n- l\n3. n `c` a-b")
    (taken,) = services.taken
    assert taken.chat == "8"
    assert taken.body["allowed_mentions"] == {"parse": []}
    assert taken.text.split("\n") == [
        r"\# @everyone \<@1> \*\*b\*\* \|\|s\|\| \[a\](https://x.example/a_b) " + "\\\\",
        r"\> q",
        r"\- l",
        r"3\. n \`c\` a-b",
    ]


def test_discord_drops_a_part_that_it_already_has(send, services):
    services.script.append(DROP)
    assert send("discord:7").uncertain
    assert send("discord:7") is None
    assert send("discord:7", key="another") is None
    assert services.texts() == ["hello", "hello"]


def test_a_webhook_is_signed_as_in_the_specifications_example():
    key = signing_key(SecretStr("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"))
    signature = sign(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", b'{"test": 2432232314}')
    assert signature == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_a_webhook_gets_the_whole_text_and_the_duplicate_mark_as_a_field(send, services):
    assert send("webhook:default", "é" * 9000, mark=DUPLICATE + "\n") is None
    assert services.taken[0].body == {"type": "message", "data": {"text": "é" * 9000, "possible_duplicate": True}}
    assert services.taken[0].headers["webhook-id"] == "key-0"


@pytest.mark.parametrize(
    ("target", "overrides", "words"),
    [
        ("telegram:404", {}, "Telegram answered 400: Bad Request: chat not found"),
        ("telegram:7", {"telegram__token": "1:wrong"}, "401: Unauthorized"),
        ("telegram", {}, "delivery.home.telegram"),
        ("discord:404", {}, "Discord answered 404: Unknown Channel"),
        ("discord:7", {"discord__token": "wrong"}, "401"),
        ("discord:../../users/@me", {}, "in digits"),
        ("webhook:other", {}, "no [webhooks.other]"),
        ("webhook", {"webhooks__default__secret": "A" * 32}, "401: bad signature"),
        ("webhook", {"webhooks__default__url": "http://127.0.0.1:port"}, "not a valid URL"),
    ],
)
def test_a_failure_that_no_retry_can_mend_is_permanent_and_says_why(send, services, target, overrides, words):
    failure = send(target, **overrides)
    assert failure.permanent and words in failure.error
    assert not services.taken


@EACH
@pytest.mark.parametrize(("status", "permanent"), [(500, False), (502, False), (408, False), (410, True), (307, True)])
def test_the_status_says_whether_to_try_again_and_no_redirect_is_followed(send, services, target, status, permanent):
    services.script.append((status, "<html>oops</html>" * 9000, {"Location": services.url + "/elsewhere"}))
    failure = send(target)
    assert (failure.permanent, failure.uncertain, services.requests) == (permanent, False, 1)
    assert len(failure.error) < 400


@pytest.mark.parametrize(
    ("target", "body", "header", "seconds"),
    [
        ("telegram:7", {"ok": False, "parameters": {"retry_after": 35}}, None, 35),
        ("discord:7", {"message": "You are being rate limited.", "retry_after": 64.57}, None, 64.57),
        ("discord:7", "<html>", "120", 120),
        ("webhook", "", "soon", None),
        ("webhook", "", "nan", None),
        ("webhook", "", "inf", 1e9),
        ("telegram:7", {"parameters": []}, "-5", None),
    ],
)
def test_a_request_to_wait_is_passed_on(send, services, target, body, header, seconds):
    services.script.append((429, body, {"Retry-After": header} if header else {}))
    failure = send(target)
    assert (failure.permanent, failure.retry_after) == (False, seconds)


def test_retry_after_may_be_a_date(send, services):
    services.script.append((503, "", {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}))
    assert 3400 < send("webhook").retry_after <= 3600


def test_a_group_that_has_moved_is_named_in_the_error(send, services):
    services.script.append((400, {"description": "upgraded", "parameters": {"migrate_to_chat_id": -1009}}))
    assert "telegram:-1009" in send("telegram:7").error


@EACH
@pytest.mark.parametrize("fault", [DROP, HANG])
def test_a_request_that_gets_no_answer_is_uncertain(send, services, target, fault):
    services.script.append(fault)
    failure = send(target, delivery__timeout_seconds="1" if fault == HANG else "60")
    assert failure.uncertain and not failure.permanent


def test_a_success_whose_body_is_cut_off_is_a_success(send, services):
    services.script.append((200, '{"ok": tr', {"Content-Length": 100}))
    assert send("telegram:7") is None


@pytest.mark.parametrize("target", ["telegram:7", "discord:7"])
def test_a_web_page_in_place_of_the_api_is_no_delivery(send, services, target):
    services.script.append((200, "<!DOCTYPE html>"))
    assert send(target).permanent


def test_a_refused_connection_is_certain_and_temporary(send):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failure = send("telegram:7", telegram__base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert (failure.uncertain, failure.permanent) == (False, False)
    assert "cannot reach Telegram" in failure.error


@pytest.mark.parametrize(
    ("target", "secret"), [("telegram:7", TELEGRAM_TOKEN), ("discord:7", DISCORD_TOKEN), ("webhook", WEBHOOK_PATH)]
)
def test_secrets_reach_neither_errors_nor_the_log(send, services, caplog, target, secret):
    caplog.set_level(logging.DEBUG)
    services.script.extend([(404, f"Cannot POST {secret}"), DROP])
    errors = [send(target).error, send(target).error]
    assert "Cannot POST ***" in errors[0]
    assert secret not in str(errors) + caplog.text


def test_sending_leaves_no_connection_open(send, services):
    services.script.extend([None, DROP, (500, "")])
    for _ in range(3):
        send("telegram:7")
    assert not [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == services.server_port]


@pytest.fixture
def hermes(home, send):
    """Sends through a stand-in for the `hermes` command that records its arguments and input, then runs `ending`."""

    def hermes(ending, text="hello", **overrides):
        script = f'cd {home}; printf "%s\\n" "$@" > arguments; cat > input; env > environment; {ending}'
        command = json.dumps(["sh", "-c", script, "hermes"])
        return send("slack:C1:2.3", text, hermes_send__platforms='["slack"]', hermes_send__command=command, **overrides)

    return hermes


def test_hermes_send_gets_the_text_on_stdin_and_cannot_be_made_to_attach_a_file(hermes, home, monkeypatch):
    monkeypatch.setenv("HERMES_ES_DISCORD__TOKEN", "ours")
    assert hermes("true", "--list media:/etc/hosts") is None
    assert (home / "arguments").read_text().split() == ["send", "--to=slack:C1:2.3", "--json"]
    assert (home / "input").read_text() == "--list media\u2060:/etc/hosts"
    assert "HERMES_ES_DISCORD" not in (home / "environment").read_text()


@pytest.mark.parametrize(
    ("ending", "permanent", "uncertain"),
    [
        ("""echo '{"error": "connection refused"}'; exit 1""", False, False),
        ("""echo '{"error": "Unknown platform: slack"}'; exit 1""", True, False),
        ("echo Unknown platform: slack. Known are $(seq 200); exit 1", True, False),
        ("echo usage >&2; exit 2", True, False),
        ("kill -9 $$", False, True),
    ],
)
def test_the_failures_of_hermes_send_are_told_apart(hermes, ending, permanent, uncertain):
    failure = hermes(ending)
    assert (failure.permanent, failure.uncertain) == (permanent, uncertain)


def test_a_hermes_send_that_hangs_is_ended_and_uncertain(hermes):
    assert hermes("sleep 600", delivery__timeout_seconds="0.3").uncertain


def test_a_missing_hermes_is_named(send):
    failure = send("slack", hermes_send__platforms='["slack"]', hermes_send__command='["./no-such-hermes"]')
    assert "cannot run ./no-such-hermes" in failure.error


def test_what_hermes_send_leaves_running_does_not_put_its_success_in_doubt(hermes):
    assert hermes("sleep 600 & exit 0", delivery__timeout_seconds="5") is None


def test_apprise_sends_to_the_named_url(send, services):
    url = f"json://127.0.0.1:{services.server_port}/apprise"
    assert send("apprise:ops", "<b>hi</b>", apprise__ops=url) is None
    assert services.texts() == ["<b>hi</b>"]
    services.script.append((500, ""))
    refused = send("apprise:ops", apprise__ops=url)
    assert (refused.permanent, refused.uncertain) == (False, False)
    services.script.append(HANG)
    assert send("apprise:ops", apprise__ops=url, delivery__timeout_seconds="0.2").uncertain
    assert send("apprise:other", apprise__ops=url).permanent
    assert send("apprise:ops", apprise__ops="nonsense").permanent


@pytest.mark.parametrize("url", ["hunter2", "json://127.0.0.1:1/hunter2?method=none"])
def test_a_mistyped_apprise_url_stays_out_of_the_log(send, caplog, url):
    caplog.set_level(logging.DEBUG)
    failure = send("apprise", apprise__default=url)
    assert failure.permanent
    assert "hunter2" not in failure.error + caplog.text


def test_a_slow_apprise_service_takes_none_of_the_threads_that_answer_reads(home, services):
    configure(home, f'apprise.default = "json://127.0.0.1:{services.server_port}/apprise?rto=60"')
    sender = configured_senders(load_settings(home, {}))["apprise"]
    services.script.append(HANG)

    async def read_during_a_send():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        sending = asyncio.create_task(sender.send(read_target("apprise"), "hello", "key"))
        await asyncio.sleep(0)
        await asyncio.to_thread(wait_for, services.texts)
        assert not sending.done()
        services.released.set()
        assert await sending is None

    asyncio.run(read_during_a_send())


def test_apprise_says_when_it_is_not_installed(send, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "hermes-es[apprise]" in send("apprise", apprise__default="json://127.0.0.1:1").error


@pytest.mark.parametrize(
    ("config", "platforms"),
    [
        ("", set()),
        ('telegram.token = "1:a"', {"telegram"}),
        ('discord.token = "a"\napprise.ops = "x"', {"discord", "apprise"}),
        (f'webhooks.a = {{url = "http://127.0.0.1:1", secret = "{"A" * 32}"}}', {"webhook"}),
        ('hermes_send.platforms = ["Slack", "telegram"]', {"slack", "telegram"}),
    ],
)
def test_the_settings_reach_exactly_the_platforms_that_have_a_sender(home, config, platforms):
    configure(home, config)
    loaded = load_settings(home, {})
    assert set(configured_senders(loaded)) == platforms
    assert set(filter(loaded.reaches, ("telegram", "discord", "webhook", "apprise", "slack", "cli"))) == platforms


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ('telegram.token = "Bot hunter2"', "telegram.token"),
        ('discord.base_url = "discord.example"', "discord.base_url"),
        ('webhooks.a = {url = "http://127.0.0.1:1", secret = "hunter2"}', "webhooks.a.secret"),
        (f'webhooks.a = {{url = "hunter2", secret = "{"A" * 32}"}}', "webhooks.a.url"),
        ('delivery.home.telegram = ""', "delivery.home"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(home, config, key):
    configure(home, config)
    with pytest.raises(Invalid, match=key) as caught:
        load_settings(home, {})
    assert "hunter2" not in str(caught.value)
