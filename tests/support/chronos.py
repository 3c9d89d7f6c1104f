"""Both halves of Chronos as real processes, and stand-ins for the other half. All of it is on loopback."""

import json
import re
import select
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives import serialization

from tests.support.programs import Cli, configure, wait_for

__all__ = ["start_timer"]
TOKEN = "the-token-of-agent-one"
OTHER_TOKEN = "the-token-of-agent-two"


def public_pem(key):
    form = (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return key.public_key().public_bytes(*form).decode()


def fire_token(key, issuer, algorithm="ES256", headers=None, **changes):
    """A change to None leaves that claim out."""
    claims = {"iss": issuer, "aud": "agent:one", "purpose": "cron_fire", "exp": int(time.time()) + 300, **changes}
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, key, algorithm, headers)


def post_fire(url, token, **body):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.post(f"{url}/api/cron/fire", json=body, headers=headers, timeout=90, trust_env=False, verify=False)


def agent_settings(portal_url, callback_url, key=None):
    settings = {
        "portal_url": portal_url,
        "callback_url": callback_url,
        "expected_audience": "agent:one",
        "nas_jwks_url": key or f"{portal_url}/.well-known/jwks.json",
        "token": TOKEN,
    }
    return "\n".join(f"chronos.{name} = {json.dumps(value)}" for name, value in settings.items())


@contextmanager
def recording_server(answer):
    """It keeps each request in `seen` as (path, headers, JSON body). `answer` gives (status, JSON body, headers)."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            status, reply, headers = answer(self.path, body)
            server.seen.append((self.path, self.headers, body))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class ActivatingSocket:
    """What systemd does: it holds a listening socket, and hands it to a new `serve` when somebody connects."""

    def __init__(self, home, log):
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.process, self._home, self._log = None, home, log

    def activate(self, timeout=60):
        assert select.select([self.socket], [], [], timeout)[0], "nobody connected"
        script = 'exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"'
        with self._log.open("a") as log:
            argv = ["sh", "-c", script, "sh", *Cli(self._home).argv("serve", "--exit-when-idle")]
            self.process = subprocess.Popen(argv, stdin=self.socket, stdout=log, stderr=log)
        return self.process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        if self.process:
            self.process.kill()
            self.process.wait()
            assert "Traceback" not in self._log.read_text(), self._log.read_text()


class Timer:
    """`chronos serve`, with the agents one and two."""

    def __init__(self, home, callback_url):
        self.home, self.log, self.port = home, home / "log", 0
        home.mkdir()
        configure(home, "chronos.timer.max_backoff_seconds = 0.2")
        for name, token in (("one", TOKEN), ("two", OTHER_TOKEN)):
            configure(home, f'chronos.timer.agents.{name} = {{token = "{token}", callback_urls = ["{callback_url}"]}}')

    def start(self):
        with self.log.open("w") as log:
            argv = Cli(self.home).argv("chronos", "serve", "--port", self.port)
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.url, self.port = wait_for(self._address, "the timer to print its address")
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False)

    def kill(self):
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def provision(self, job_id, fire_at, callback_url):
        body = {"job_id": job_id, "fire_at": fire_at, "agent_callback_url": callback_url}
        return self.http.post("/api/agent-cron/provision", json={**body, "dedup_key": f"{job_id}:{fire_at}"})

    def armed(self):
        rows = self.http.get("/api/agent-cron/list").raise_for_status().json()["armed"]
        return {row["job_id"]: row["fire_at"] for row in rows}

    def token(self):
        return fire_token((self.home / "chronos-key.pem").read_text(), self.url, headers={"kid": self.keys[0].key_id})

    @property
    def keys(self):
        return jwt.PyJWKSet.from_dict(self.http.get("/.well-known/jwks.json").json()).keys

    def _address(self):
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(r"(http://127\.0\.0\.1:(\d+))\n", self.log.read_text())
        return found and found.groups()


@pytest.fixture
def start_timer(tmp_path):
    started = []

    def start_timer(callback_url):
        started.append(Timer(tmp_path / "timer", callback_url))
        started[-1].start()
        return started[-1]

    yield start_timer
    for timer in started:
        timer.kill()
