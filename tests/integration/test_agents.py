"""Each kind of agent, under the real gateway and its watchdog."""

import asyncio
import json
import socket
import sys
import threading

import pytest

from hermes_es import Invalid
from hermes_es.adapters.agents.function import FunctionAgent
from hermes_es.api import working
from hermes_es.domain.run import Outcome
from tests.support.model import Model, chunk, said

KEY = "a-secret-api-key"
DONE = [chunk(finish="stop"), "data: [DONE]\n\n"]
IMPATIENT = "liveness.inactivity_seconds = 1.5"


def ask(es, text):
    receipt = es.queue.send(text)
    asyncio.run(working.answer(es.wiring, receipt.session_key))
    return es.queue.get(receipt.id)


def tool(status):
    return f"event: hermes.tool.progress\ndata: {json.dumps({'toolCallId': 'a', 'status': status})}\n\n"


def slowly(model, piece, times=1200):
    for _ in range(times):
        if not model.closing.wait(0.05):
            yield piece


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def endpoint(connect, model):
    def endpoint(more="", kind="openai_url", url=model.url):
        return connect(f'agent.{kind} = "{url}"\nagent.model = "m"\nagent.api_key = "{KEY}"\n{more}', clock=None)

    return endpoint


@pytest.fixture
def function(connect):
    def function(agent, settings=""):
        es = connect(settings, clock=None)
        es.wiring.agent = FunctionAgent(agent)
        return es

    return function


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ('command = ["a"], function = "b:c"', "only one kind of agent may be set, but there are command and function"),
        ('openai_url = "http://127.0.0.1/v1"', "openai_url needs a model"),
        ('hermes_url = "http://127.0.0.1"', "hermes_url needs an api_key"),
        ('hermes_url = "127.0.0.1:8642"', "agent.hermes_url: it must be an http://"),
        ('openai_url = "http://me:hunter2@127.0.0.1"', "no password"),
        ('api_key = "hunter2\\n"', "agent.api_key: it may hold only ASCII"),
        ('function = "agent.py"', "like my_module:my_function"),
    ],
)
def test_bad_settings_are_named(connect, settings, error):
    with pytest.raises(Invalid, match=error) as raised:
        connect(f"agent = {{ {settings} }}")
    assert "hunter2" not in str(raised.value)


async def shout(request):
    return request.message.upper()


class Shouter:
    async def __call__(self, request, activity):
        activity.touch()
        return Outcome(output=request.message.upper())


@pytest.mark.parametrize(
    "agent", [shout, Shouter(), lambda request: shout(request), lambda request, case=str.upper: case(request.message)]
)
def test_any_callable_can_answer(function, agent):
    assert ask(function(agent), "hello").reply == "HELLO"


@pytest.mark.parametrize(
    ("agent", "error"),
    [
        (lambda request: 1 / 0, "ZeroDivisionError"),
        (lambda request: None, "returned NoneType"),
        (lambda request: sys.exit(3), "sys.exit"),
        (lambda request: next(iter(())), "StopIteration"),
    ],
)
def test_a_callable_that_goes_wrong_fails_only_its_turn(function, agent, error):
    message = ask(function(agent), "hello")
    assert message.status == "failed"
    assert error in message.error


def test_a_reply_that_utf8_cannot_hold_is_mended(function):
    assert ask(function(lambda request: "a\ud800"), "hello").reply == "a?"


def test_a_named_function_is_imported_on_first_use(connect, tmp_path, monkeypatch):
    es = connect('agent.function = "named_agent:answer"', clock=None)
    assert "PYTHONPATH" in ask(es, "hello").error
    (tmp_path / "named_agent.py").write_text("def answer(request): return request.message[::-1]")
    monkeypatch.syspath_prepend(tmp_path)
    assert ask(es, "hello").reply == "olleh"


def test_the_result_of_a_thread_that_was_stopped_is_kept_as_late(function):
    def agent(request):
        assert threading.current_thread().daemon
        if request.message == "next":
            return "the queue moves on"
        es.queue.send("/stop")
        assert es.queue.wait(es.queue.send("next").id, timeout=60).reply == "the queue moves on"
        return "after all"

    es = function(agent)
    assert ask(es, "hello").status == "stopped"
    assert [event.data["reply"] for event in es.events.list() if event.type == "turn.late_result"] == ["after all"]


def test_a_run_has_started_before_its_function_is_called(function):
    es = function(lambda request: es.runs.list()[0].status)
    es.jobs.add("job", schedule="every 1h", prompt="go")
    assert es.runs.output(asyncio.run(working.run_job(es.wiring, "job"))).output == "running"


def test_an_endpoint_is_given_the_earlier_turns_until_a_reset(endpoint, model):
    es = endpoint('agent.system_prompt = "Be brief."')
    for text in ("one", "two", "/new", "three"):
        ask(es, text)
    _, second, third = model.requests
    assert [message["content"] for message in second["messages"]] == ["Be brief.", "one", "You said: one", "two"]
    assert (said(third), said(third, "assistant")) == (["three"], [])
    assert (third["model"], third["headers"]["Authorization"]) == ("m", f"Bearer {KEY}")
    assert [(turn.input_tokens, turn.output_tokens) for turn in es.turns.list()] == [(11, 7)] * 3


def test_the_oldest_turns_are_left_out_of_a_long_history(endpoint, model):
    es = endpoint("agent.history_characters = 30")
    for text in "abcd":
        ask(es, text)
    assert said(model.requests[-1]) == ["b", "c", "d"]


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ([chunk({"content": "a"}), chunk({"content": "b"}, "stop")], "ab"),
        ([chunk({"content": "a"}).replace("\n", "\r\n"), "data: [DONE]\r\n\r\n"], "a"),
        (['data: {"choices": [{"delta":\ndata: {"content": "a\u2028b"}}]}\n\n', *DONE], "a\u2028b"),
        ([chunk({"content": "Let me look."}), tool("running"), tool("completed"), chunk({"content": "a"}), *DONE], "a"),
        ((200, {"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]}), "a"),
    ],
)
def test_a_whole_answer_is_the_reply(endpoint, model, answer, reply):
    model.script = lambda request: answer
    assert ask(endpoint(), "hello").reply == reply


@pytest.mark.parametrize(
    ("answer", "reason", "detail"),
    [
        ([chunk({"content": "half"})], "cut_short", "broke off"),
        ([chunk({"content": "half"}), chunk(finish="stop")[:-9]], "cut_short", "broke off"),
        ([chunk({"content": "half"}, "length"), *DONE], "agent_error", "token limit"),
        (
            [chunk({"content": "Error"}, "error", hermes={"failed": True, "error": "no credit"})],
            "agent_error",
            "credit",
        ),
        (
            [chunk({"content": "half"}), 'data: {"error": {"message": "overload"}}\n\n', *DONE],
            "agent_error",
            "overload",
        ),
        ([chunk({"content": "half"}), "event: error\ndata: overload\n\n", *DONE], "agent_error", "overload"),
        ((200, {"error": "no such model"}), "agent_error", "no such model"),
        ((200, "<html>"), "agent_error", "not a chat completion"),
        (["data: [1]\n\n"], "agent_error", "not a chat completion"),
        (DONE, "empty_reply", "empty"),
        (["data: " + "x" * 5000], "error", "limits.output_bytes"),
        ((401, {"error": f"the key {KEY} is wrong"}), "http_401", "the key [api_key] is wrong"),
        (500, "http_500", "scripted failure"),
    ],
)
def test_anything_less_is_a_failure_and_is_not_asked_again(endpoint, model, answer, reason, detail):
    model.script = lambda request: answer
    message = ask(endpoint("limits.output_bytes = 4000"), "hello")
    assert (message.status, message.reason, len(model.requests)) == ("failed", reason, 1)
    assert detail in message.error


def test_an_endpoint_that_is_down_is_named_to_the_operator_only(endpoint):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        message = ask(endpoint("agent.retry_seconds = 0", url=url), "hello")
    assert (message.reason, url in message.error, url in message.notice) == ("unreachable", True, False)


def test_an_endpoint_behind_a_proxy_that_refuses_has_not_begun(endpoint, model, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", model.address)  # it answers CONNECT with 501
    es = endpoint("agent.retry_seconds = 0", url=model.url.replace("http:", "https:"))
    assert ask(es, "hello").reason == "unreachable"


@pytest.mark.parametrize(
    ("kind", "seconds", "status"),
    [("openai_url", 30, "answered"), ("openai_url", 0, "failed"), ("hermes_url", 0, "answered")],
)
def test_a_busy_endpoint_is_asked_again(endpoint, model, kind, seconds, status):
    model.script = lambda request: 429 if len(model.requests) == 1 else "at last"
    assert ask(endpoint(f"agent.retry_seconds = {seconds}", kind), "hello").status == status


def test_keepalives_are_not_activity(endpoint, model):
    model.script = lambda request: slowly(model, ": keepalive\n\n" + chunk({"role": "assistant", "content": ""}))
    assert ask(endpoint(IMPATIENT), "hello").reason == "idle_timeout"


@pytest.mark.parametrize(
    ("first", "piece"), [("", chunk({"reasoning_content": "hm"})), (tool("running"), ": keepalive\n\n")]
)
def test_thinking_and_an_open_tool_call_are_not_idleness(endpoint, model, first, piece):
    def script(request):
        yield first
        yield from slowly(model, piece, 55)
        yield from [tool("completed"), chunk({"content": "done"}), *DONE]

    model.script = script
    assert ask(endpoint(IMPATIENT, "hermes_url"), "hello").reply == "done"


@pytest.mark.parametrize(("events", "limit"), [([tool("running")], 0.1), ([tool("running"), tool("completed")], 0)])
def test_a_tool_call_that_is_too_old_or_over_excuses_nothing(endpoint, model, events, limit):
    model.script = lambda request: (piece for part in (events, slowly(model, ": keepalive\n\n")) for piece in part)
    assert ask(endpoint(f"{IMPATIENT}\nagent.tool_seconds = {limit}", "hermes_url"), "hello").reason == "idle_timeout"


def test_a_prompt_that_hermes_would_cut_is_refused(endpoint, model):
    assert "65536 characters" in ask(endpoint(kind="hermes_url"), "x" * 65_537).error
    assert model.requests == []


def test_a_prompt_too_long_for_a_command_line_is_refused(connect):
    assert "131000 bytes" in ask(connect('agent.hermes_command = ["true"]', clock=None), "é" * 70_000).error
