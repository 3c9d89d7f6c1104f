"""`hermes-es chat`."""

import os
import pty
import select
import signal
import subprocess

import pytest

from tests.support.programs import configure, shell_agent, wait_for

ECHO = """text=$(tail -n 1)
case $text in slow) [ -e began ] || { touch began; exec sleep 600; };; bad) exit 3;; esac
echo "re: $text"
"""


@pytest.fixture(autouse=True)
def agent(home):
    shell_agent(home, ECHO)


class Terminal:
    def __init__(self, cli):
        self._screen, theirs = pty.openpty()
        self.process = subprocess.Popen(cli.argv("chat"), stdin=theirs, stdout=theirs, stderr=theirs)
        self._theirs, self.shown = theirs, ""

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def expect(self, text):
        def is_shown():
            while select.select([self._screen], [], [], 0)[0]:
                self.shown += os.read(self._screen, 4096).decode()
            return text in self.shown

        wait_for(is_shown, f"{text!r} on the screen")

    def close(self):
        self.process.terminate()
        self.process.wait()
        os.close(self._screen)
        os.close(self._theirs)


@pytest.fixture
def terminal(cli):
    terminal = Terminal(cli)
    yield terminal
    terminal.close()


@pytest.fixture(params=["alone", "served"])
def with_or_without_serve(request, agent, serve):
    if request.param == "served":
        serve()


def test_each_piped_line_gets_its_own_reply_in_order(with_or_without_serve, cli):
    one, two, reset, three = cli("chat", input="one\n\ntwo\n/new\nthree").stdout.splitlines()
    assert (one, two, three) == ("re: one", "re: two", "re: three")
    assert reset.startswith("Session has been reset.")


def test_a_piped_line_that_fails_or_is_refused_stops_nothing_but_sets_the_exit_code(home, cli):
    configure(home, "limits.message_bytes = 100")
    for line, error in [("bad", "exited with code 3"), ("x" * 500, "limits.message_bytes")]:
        done = cli("chat", input=f"{line}\ngood\n", code=1)
        assert (done.stdout, done.stderr.count(error)) == ("re: good\n", 1)


def test_a_reply_cannot_drive_the_terminal(cli):
    assert cli("chat", input="a\x1b[2Jb\n").stdout == "re: a\\x1b[2Jb\n"


def test_a_person_can_queue_and_stop_while_a_turn_runs(with_or_without_serve, home, terminal):
    terminal.type("slow\n")
    wait_for((home / "began").exists)
    terminal.type("/queue later\n/status\n")
    terminal.expect("is busy. Turns: 0. Waiting: 1.")
    terminal.type("/stop\n")
    terminal.expect("Stopped the turn. Cleared 1 waiting message.")
    terminal.type("next\n\x04")
    terminal.expect("re: next")
    assert terminal.process.wait(60) == 0
    assert "re: later" not in terminal.shown


def test_the_next_chat_finishes_a_turn_that_ctrl_c_interrupted(home, cli, terminal):
    terminal.type("slow\n")
    wait_for((home / "began").exists)
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.process.wait(60) == 1
    assert cli("chat", input="more\n").stdout == "re: slow\nre: more\n"


def test_the_chat_takes_over_when_serve_dies(home, serve, cli):
    served = serve()
    with subprocess.Popen(cli.argv("chat"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as chat:
        print("slow", file=chat.stdin, flush=True)
        wait_for((home / "began").exists)
        served.kill()
        assert chat.communicate(timeout=60)[0] == "re: slow\n"
