"""Who may call, and how much they may send."""

import os
import pty
import re
import socket
import subprocess

import httpx

from tests.support.programs import configure, shell_agent

AUDITOR, DEPLOYER = "the-token-of-the-auditor", "the-token-of-the-deployer"
TOKENS = f"""http.tokens.audit = {{token = "{AUDITOR}", read_only = true}}
http.tokens.deploy.token = "{DEPLOYER}"
"""
JOB = {"id": "job", "schedule": "every 5h", "command": "true"}
MIB = 1024 * 1024


def client(served, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=served.url, headers=headers, timeout=60, trust_env=False, verify=False)


def status_of_unfinished(served, headers, body=b""):
    """The answer to a request whose body never ends."""
    with socket.create_connection(("127.0.0.1", served.http.base_url.port), 60) as line:
        line.sendall("\r\n".join(("POST /api/messages HTTP/1.1", "Host: here", *headers, "", "")).encode() + body)
        return int(line.recv(12)[-3:])


def test_every_route_needs_a_token_and_an_auditor_can_only_read(serve, home):
    configure(home, TOKENS)
    served = serve()
    nobody, guesser, auditor = client(served), client(served, "a guess"), client(served, AUDITOR)
    paths = nobody.get("/openapi.json").json()["paths"]
    routes = [(method.upper(), path) for path in paths for method in paths[path] if path not in ("/healthz", "/readyz")]
    assert len(routes) > 40
    for method, path in routes:
        for stranger in (nobody, guesser):
            assert stranger.request(method, path, content=b"{not json").status_code == 401, path
        if method != "GET" and path != "/api/cron/fire":
            assert auditor.request(method, path).status_code == 403, path
    assert nobody.get("/api/jobs").json()["error"]["code"] == "invalid_api_key"
    assert (nobody.get("/healthz").status_code, nobody.get("/readyz").status_code) == (200, 200)

    client(served, DEPLOYER).post("/api/jobs", json=JOB).raise_for_status()
    served.http.post("/api/jobs/job/pause").raise_for_status()
    assert [event["actor"] for event in auditor.get("/api/events?job=job").json()] == ["deploy", "http"]


def test_a_body_past_the_limit_is_refused_unread_and_a_message_within_it_is_answered(serve, home):
    shell_agent(home, "wc -c")
    served = serve()
    token = f"Authorization: Bearer {served.token}"
    with socket.create_connection(("127.0.0.1", served.http.base_url.port)) as line:  # hanging up logs no traceback
        line.sendall(f"DELETE /api/jobs/x HTTP/1.1\r\nHost: here\r\n{token}\r\nContent-Length: 9\r\n\r\n".encode())
    assert status_of_unfinished(served, ["Content-Length: 100"]) == 401
    assert status_of_unfinished(served, [token, f"Content-Length: {2 * MIB}"]) == 413
    chunk = b"%x\r\n%b\r\n" % (MIB, b" " * MIB)
    assert status_of_unfinished(served, [token, "Transfer-Encoding: chunked"], chunk * 2) == 413
    over = served.http.post("/api/messages", json={"platform": "api", "chat_id": 1, "text": "x" * (MIB + 1)})
    assert over.status_code == 413 and "limits.message_bytes" in over.json()["error"]
    assert int(served.outcome(served.send("x" * (MIB - 1)))["reply"]) >= MIB - 1


def test_the_cookie_works_only_for_the_consoles_own_pages(serve, home):
    configure(home, TOKENS)
    served = serve()
    browser = client(served)
    assert (browser.get("/").status_code, browser.get("/?token=guess").status_code) == (401, 401)
    traded = browser.get("/", params={"token": served.token})
    cookie, (page, _, key) = traded.headers["set-cookie"], traded.headers["location"].partition("#key=")
    assert (traded.status_code, page) == (303, "/")
    assert "httponly" in cookie.lower() and "samesite=strict" in cookie.lower()
    assert served.token not in cookie + key and key not in cookie + browser.get("/", follow_redirects=True).text
    assert browser.get("/api/jobs").status_code == 200

    own = {"X-Hermes-Console": key, "Origin": served.url, "Sec-Fetch-Site": "same-origin"}
    for change in (
        {"X-Hermes-Console": "1"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert browser.post("/api/jobs", json=JOB, headers=own | change).status_code == 403, change
    assert browser.get("/api/jobs", headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert browser.post("/api/jobs", json=JOB, headers=own).status_code == 200

    key = browser.get("/", params={"token": AUDITOR}).headers["location"].partition("#key=")[2]
    assert browser.delete("/api/jobs/job", headers=own | {"X-Hermes-Console": key}).json()["code"] == "read_only"


def test_only_a_terminal_is_shown_the_token(serve, cli, home):
    served = serve()
    served.stop()
    assert served.token not in served.log.read_text()
    assert str(home / "token") in served.log.read_text()
    screen, terminal = pty.openpty()
    with subprocess.Popen(cli.argv("serve", "--port", 0), stdout=terminal) as process, os.fdopen(screen) as lines:
        os.close(terminal)
        link = next(line for line in lines if "token" in line)
        process.terminate()
    assert re.fullmatch(rf"Console: http://127\.0\.0\.1:\d+/\?token={served.token}\n", link)


def test_a_weak_or_shared_token_is_refused_without_being_shown(cli):
    env = {"HERMES_ES_HTTP__TOKENS__ONE__TOKEN": "too-short"}
    weak = cli("serve", "--port", 0, code=1, env=env).stderr
    assert "16 characters" in weak and "too-short" not in weak
    env = {f"HERMES_ES_HTTP__TOKENS__{name}__TOKEN": AUDITOR for name in ("ONE", "TWO")}
    shared = cli("serve", "--port", 0, code=1, env=env).stderr
    assert "same token" in shared and AUDITOR not in shared
