"""Driving the real command line and the real service."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import httpx

HERMES_ES = [sys.executable, "-m", "hermes_es"]


def wait_for(condition, what="a condition", timeout=60):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def configure(home, text):
    """Add to config.toml. Dotted keys such as `agent.command = [...]` may come in any order."""
    with (home / "config.toml").open("a") as file:
        file.write(text + "\n")


def shell_agent(home, script):
    """Configure an agent that is a shell script. It runs in the home."""
    configure(home, f"agent.command = {json.dumps(['sh', '-c', 'cd $HERMES_ES_HOME; ' + script])}")


class Cli:
    def __init__(self, home):
        self.home = home

    def __call__(self, *args, code=0, env=None, input=""):
        """Run a command to its end. `code` is the exit code expected, or None for any."""
        done = subprocess.run(
            self.argv(*args),
            capture_output=True,
            text=True,
            input=input,
            env={**os.environ, **(env or {})},
            timeout=120,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def argv(self, *args):
        return [*HERMES_ES, "--home", str(self.home), *map(str, args)]

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)


class Served:
    """A `serve` process that is ready. `http` is a client that carries its token."""

    def __init__(self, home, log, *args, env=None):
        self.log = log
        port = [] if "--port" in args else ["--port", "0"]
        with log.open("w") as file:
            self.process = subprocess.Popen(
                Cli(home).argv("serve", *port, *args),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env={**os.environ, **(env or {})},
            )
        self.home = home

    def wait_until_ready(self):
        self.url = wait_for(self._address, "serve to print its address")
        self.token = (self.home / "token").read_text().strip()
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=90, trust_env=False, verify=False)
        wait_for(lambda: self.http.get("/readyz").status_code == 200, "serve to be ready")
        return self

    def send(self, text, chat="1", **fields):
        response = self.http.post("/api/messages", json={"platform": "api", "chat_id": chat, "text": text, **fields})
        assert response.status_code == 202, response.text
        return response.json()

    def outcome(self, receipt):
        return self.http.get(f"/api/messages/{receipt['id']}", params={"wait": 60}).raise_for_status().json()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    def _address(self):
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(r"http://127\.0\.0\.1:\d+", self.log.read_text())
        return found and found[0]
