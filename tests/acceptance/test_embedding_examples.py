"""The programs in examples/ that keep their own gateway or worker."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(home, *args, input="", code=0):
    env = {**os.environ, "HERMES_ES_HOME": str(home)}
    done = subprocess.run([sys.executable, *args], input=input, env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (code, "")
    return done.stdout


def test_the_gateway_keeps_a_session_for_each_chat(home):
    lines = "ada: one\nbob: two\nada: three\nada: /new\nada: four\nada:\n"
    *before, reset, after, refused = python(home, EXAMPLES / "own_gateway.py", input=lines).splitlines()
    assert before == [
        "to ada: Reply 1 of this session, to: one",
        "to bob: Reply 1 of this session, to: two",
        "to ada: Reply 2 of this session, to: three",
    ]
    assert reset.startswith("to ada: Session has been reset.")
    assert after == "to ada: Reply 1 of this session, to: four"
    assert refused == "to ada: the message is empty"


def test_the_gateway_first_answers_what_a_crash_interrupted(home):
    crash = "es = hermes_es.connect(); es.queue.send('urgent', chat_id='ada'); es.turns.next(); os.kill(os.getpid(), 9)"
    python(home, "-c", f"import os, hermes_es; {crash}", code=-9)
    output = python(home, EXAMPLES / "own_gateway.py")
    assert output.startswith("to ada: ")
    assert "interrupted by a restart" in output
    assert output.endswith("urgent\n")


def test_the_worker_does_two_slots_and_a_run_by_hand(home, cli):
    output = python(home, EXAMPLES / "own_worker.py")
    assert output.splitlines() == ["completed 3 pages crawled"] * 2 + ["completed warmed up"]
    second, first, by_hand = (run["scheduled_for"] for run in cli.json("cron", "runs"))
    assert by_hand is None
    assert first != second
