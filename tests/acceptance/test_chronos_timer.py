"""`chronos serve`."""

import time

import jwt

from tests.support.chronos import *  # noqa: F403  the fixture
from tests.support.chronos import OTHER_TOKEN, recording_server
from tests.support.programs import Cli, wait_for

PAST, FUTURE = "2020-01-01T09:00:00.000123+01:00", "2999-01-01T09:00:00+01:00"


def accepting(path, body):
    return 202, {}, {}


def test_it_keeps_one_timer_for_each_job_of_each_agent(start_timer):
    with recording_server(accepting) as agent:
        timer = start_timer(agent.url)
        first = timer.provision("a/b", FUTURE, agent.url).json()
        assert timer.provision("a/b", FUTURE, agent.url).json() == first
        later = FUTURE.replace("2999", "3000")
        assert timer.provision("a/b", later, agent.url + "/").json() != first
        assert timer.armed() == {"a/b": later}
        assert [row["job_id"] for row in Cli(timer.home).json("chronos", "list")] == ["a/b"]

        other = {"Authorization": f"Bearer {OTHER_TOKEN}"}
        assert timer.http.get("/api/agent-cron/list", headers=other).json() == {"armed": []}
        assert timer.http.post("/api/agent-cron/cancel", json={"job_id": "a/b"}, headers=other).json() == {"ok": True}
        assert timer.armed() == {"a/b": later}
        assert timer.http.get("/api/agent-cron/list", headers={"Authorization": "Bearer guess"}).status_code == 401
        assert timer.provision("a/b", "soon", agent.url).status_code == 400

        timer.http.post("/api/agent-cron/cancel", json={"job_id": "a/b"})
        assert (timer.armed(), agent.seen) == ({}, [])


def test_a_callback_is_tried_until_it_is_accepted_even_across_a_crash(start_timer):
    status = [503]
    with recording_server(lambda path, body: (status[0], {}, {})) as agent:
        timer = start_timer(agent.url)
        timer.provision("due", PAST, agent.url).raise_for_status()
        timer.provision("later", FUTURE, agent.url).raise_for_status()
        wait_for(lambda: len(agent.seen) >= 3, "retries")
        key = timer.keys[0]
        timer.kill()
        status[0] = 202
        agent.seen.clear()
        timer.start()
        wait_for(lambda: timer.armed() == {"later": FUTURE}, "the call to be accepted")
    path, headers, body = agent.seen[-1]
    assert (path, body) == ("/api/cron/fire", {"job_id": "due", "fire_at": PAST})
    claims = jwt.decode(headers["Authorization"].split()[1], key, audience="agent:one", issuer=timer.url)
    assert claims["purpose"] == "cron_fire"
    assert claims["exp"] <= time.time() + 120


def test_only_registered_addresses_are_called(start_timer):
    with (
        recording_server(accepting) as stranger,
        recording_server(lambda path, body: (307, {}, {"Location": stranger.url + path})) as agent,
    ):
        timer = start_timer(agent.url)
        for url in (stranger.url, f"{agent.url}@{stranger.url.removeprefix('http://')}", f"{agent.url}/elsewhere"):
            refused = timer.provision("job", PAST, url)
            assert refused.status_code == 400
            assert "callback_urls" in refused.json()["error"]
        timer.provision("job", PAST, agent.url).raise_for_status()
        wait_for(lambda: len(agent.seen) >= 2, "the redirect to count as a failure")

        timer.kill()
        config = timer.home / "config.toml"
        config.write_text(config.read_text().replace(agent.url, f"{agent.url}/moved"))
        timer.start()
        wait_for(lambda: not timer.armed(), "the timer of an address that is no longer registered to be withdrawn")
    assert stranger.seen == []


def test_it_does_not_start_with_no_agent(cli):
    assert "chronos.timer.agents" in cli("chronos", "serve", "--port", 0, code=1).stderr
