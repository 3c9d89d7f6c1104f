"""Jobs and turns that go through the real Hermes Agent, by its API server and by its command line."""

import json

import pytest

from tests.support.hermes import *  # noqa: F403
from tests.support.model import said, tool_call
from tests.support.programs import configure, wait_for


def use(hermes, route, home):
    if route == "api":
        configure(home, f'agent.hermes_url = "{hermes.gateway()}"\nagent.api_key = "{hermes.key}"')
    else:
        configure(home, f"agent.hermes_command = {json.dumps(hermes.argv)}")


def heard(hermes):
    return json.dumps(hermes.model.requests[-1]["messages"])


@pytest.mark.parametrize("route", ["api", "cli"])
def test_a_skill_job_and_a_chat_go_through_hermes(hermes, route, home, cli, serve):
    use(hermes, route, home)
    (home / "skills/digest").mkdir(parents=True)
    (home / "skills/digest/SKILL.md").write_text("Count the herons.")
    hermes.model.script = lambda request: (
        f"Counted {json.loads(said(request, 'tool')[-1])['output']}."
        if said(request, "tool")
        else {"content": "Let me count.", **tool_call("terminal", command="echo $((6 * 7))")}
    )
    cli("cron", "create", "in 1s", "Write the digest.", "--skill", "digest", "--name", "digest")
    served = serve()
    [run] = wait_for(lambda: [run for run in cli.json("cron", "runs") if run["finished_at"]], "the run", timeout=180)
    assert (run["status"], bool(run["scheduled_for"])) == ("completed", True), run
    assert cli.json("cron", "output", run["id"])["output"] == "Counted 42."
    assert "Count the herons." in heard(hermes)
    assert (run["input_tokens"], run["output_tokens"]) == ((22, 14) if route == "api" else (None, None))

    hermes.model.script = lambda request: "Noted."
    assert served.outcome(served.send("--my word is quince"))["reply"] == "Noted."
    assert said(hermes.model.requests[-1]) == ["--my word is quince"]

    served.send("/new")
    hermes.model.script = lambda request: 400
    failed = served.outcome(served.send("hello"))
    assert (failed["status"], failed["reply"]) == ("failed", None)
    assert "scripted failure" in failed["error"]
    assert "quince" not in heard(hermes)


@pytest.mark.parametrize(("route", "hermes_dies_too"), [("api", False), ("api", True), ("cli", False)])
def test_a_turn_killed_in_the_middle_resumes_with_its_context(hermes, route, hermes_dies_too, home, serve):
    def script(request):
        if "interrupted by a restart" in said(request)[-1]:
            return "Finished."
        if not said(request, "tool"):
            return tool_call("terminal", command="echo step-$((40 + 2))")
        hermes.model.closing.wait()
        return 500

    use(hermes, route, home)
    served = serve()
    assert served.outcome(served.send("My word is quince."))["reply"] == "You said: My word is quince."
    hermes.model.script = script
    receipt = served.send("Do the long job.")
    wait_for(lambda: said(hermes.model.requests[-1], "tool"), "the first step", timeout=120)
    served.kill()
    if hermes_dies_too:
        hermes.kill()
        hermes.gateway()

    assert serve().outcome(receipt)["reply"] == "Finished."
    resumed = hermes.model.requests[-1]
    assert said(resumed)[0] == "My word is quince."
    assert said(resumed)[-1].endswith("Do the long job.")
    assert "step-42" in said(resumed, "tool")[0]


def test_a_session_that_hermes_has_lost_is_retold_from_the_log(hermes, home, cli):
    use(hermes, "cli", home)
    cli("send", "My word is quince.")
    for file in hermes.home.glob("state.db*"):
        file.unlink()
    hermes.model.script = lambda request: "Yes."
    assert cli("send", "Do you remember?").stdout == "Yes.\n"
    assert "quince" in heard(hermes)
