"""Telegram, Discord and a webhook receiver on one loopback port, each refusing what the real one refuses."""

import base64
import hashlib
import hmac
import json
import re
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

TELEGRAM_TOKEN = "123456:telegram-secret-token"
DISCORD_TOKEN = "discord.secret.token"
WEBHOOK_KEY = b"0123456789abcdef0123456789abcdef"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(WEBHOOK_KEY).decode()
WEBHOOK_PATH = "/hooks/secret-path"
MISSING_CHAT = "404"
HANG = "take it, and answer only once `released` is set"
DROP = "take it, and close the connection"


class Taken(NamedTuple):
    chat: str
    text: str
    body: dict
    headers: dict


class ChatServices(ThreadingHTTPServer):
    """Each item of `script` deals with one request: None, HANG, DROP or (status, body, headers)."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.taken, self.requests = deque(), [], 0
        self.released = threading.Event()

    @property
    def config(self):
        return (
            f'telegram.token = "{TELEGRAM_TOKEN}"\ntelegram.base_url = "{self.url}"\n'
            f'discord.token = "{DISCORD_TOKEN}"\ndiscord.base_url = "{self.url}/api/v10"\n'
            f'webhooks.default = {{url = "{self.url}{WEBHOOK_PATH}", secret = "{WEBHOOK_SECRET}"}}\n'
        )

    def texts(self, chat=None):
        return [taken.text for taken in self.taken if chat in (None, taken.chat)]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests += 1
        step = self.server.script.popleft() if self.server.script else None
        if isinstance(step, tuple):
            return self.answer(*step)
        assert self.headers["Content-Type"] == "application/json"
        services = {"/bot": self.telegram, "/api": self.discord, "/hoo": self.webhook, "/app": self.apprise}
        answer = services[self.path[:4]](json.loads(self.raw))
        if step == HANG:
            self.server.released.wait(120)
        return None if step == DROP else self.answer(*answer)

    def telegram(self, body):
        def refusal(status, description):
            return status, {"ok": False, "error_code": status, "description": description}

        units = len(body["text"].encode("utf-16-le")) // 2
        if self.path != f"/bot{TELEGRAM_TOKEN}/sendMessage":
            return refusal(401, "Unauthorized")
        if body["chat_id"] == MISSING_CHAT:
            return refusal(400, "Bad Request: chat not found")
        if not body["text"].strip():
            return refusal(400, "Bad Request: message text is empty")
        if units > 4096:
            return refusal(400, "Bad Request: message is too long")
        if any(entity["offset"] + entity["length"] > units for entity in body.get("entities", ())):
            return refusal(400, "Bad Request: entity ends after the end of the text")
        self.take(body["chat_id"], body["text"], body)
        return 200, {"ok": True, "result": {"message_id": len(self.server.taken), "text": body["text"]}}

    def discord(self, body):
        channel = re.fullmatch(r"/api/v10/channels/(\d+)/messages", self.path)[1]
        if not re.match(r"DiscordBot \(.+, .+\)", self.headers["User-Agent"]):
            return 403, {"message": "internal network error", "code": 40333}
        if self.headers["Authorization"] != f"Bot {DISCORD_TOKEN}":
            return 401, {"message": "401: Unauthorized", "code": 0}
        if channel == MISSING_CHAT:
            return 404, {"message": "Unknown Channel", "code": 10003}
        if not body["content"].strip():
            return 400, {"message": "Cannot send an empty message", "code": 50006}
        if len(body["content"]) > 2000 or len(body["nonce"]) > 25:
            return 400, {"message": "Invalid Form Body", "code": 50035}
        if not (body["enforce_nonce"] and any(taken.body.get("nonce") == body["nonce"] for taken in self.server.taken)):
            self.take(channel, body["content"], body)
        return 200, {"id": "1"}

    def webhook(self, body):
        id, sent_at = self.headers["webhook-id"], self.headers["webhook-timestamp"]
        digest = hmac.new(WEBHOOK_KEY, b".".join((id.encode(), sent_at.encode(), self.raw)), hashlib.sha256).digest()
        signed = self.headers["webhook-signature"] == "v1," + base64.b64encode(digest).decode()
        if not signed or "." in id or abs(time.time() - int(sent_at)) > 300:
            return 401, "bad signature"
        self.take(self.path, body["data"]["text"], body)
        return 202, ""

    def apprise(self, body):
        self.take(self.path, body["message"], body)
        return 200, ""

    def take(self, chat, text, body):
        self.server.taken.append(Taken(chat, text, body, {name.lower(): value for name, value in self.headers.items()}))

    def answer(self, status, body="", headers=None):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        with suppress(ConnectionError):  # the sender was killed, or gave up
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(name="services")
def services_fixture(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ChatServices() as services:
        threading.Thread(target=services.serve_forever, args=(0.01,), daemon=True).start()
        yield services
        services.released.set()
        services.shutdown()
