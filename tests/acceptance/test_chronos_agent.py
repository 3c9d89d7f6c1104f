"""`serve` with Chronos."""

import base64
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from hermes_es.commands.chronos import WAKE
from hermes_es.runtime.asleep import Armer
from tests.support.chronos import *  # noqa: F403  the fixture
from tests.support.chronos import ActivatingSocket, agent_settings, fire_token, post_fire, public_pem, recording_server
from tests.support.programs import configure, wait_for

KEY = ec.generate_private_key(ec.SECP256R1())


@pytest.fixture
def portal():
    """A timer that keeps what it is told and never fires. It fails while it is `down`."""

    def answer(path, body):
        if server.down:
            return 502, {}, {}
        if path.endswith("/provision"):
            server.armed[body["job_id"]] = body["fire_at"]
        elif path.endswith("/cancel"):
            server.armed.pop(body["job_id"], None)
        return 200, {"armed": [{"job_id": job, "fire_at": at} for job, at in server.armed.items()]}, {}

    with recording_server(answer) as server:
        server.armed, server.down = {}, False
        yield server


@pytest.fixture
def agent(portal, connect):
    """A connection to a home that uses that timer."""
    return connect(agent_settings(portal.url, portal.url, public_pem(KEY)), clock=None)


def add_hourly(es, tmp_path, seconds, **fields):
    """An hourly job whose first slot is this many seconds away. Returns that slot."""
    slot = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
    job = {"id": "job", "schedule": {"kind": "interval", "minutes": 60}, "next_run_at": slot}
    (tmp_path / "jobs.json").write_text(json.dumps([{**job, "command": "echo ran >> runs.txt", **fields}]))
    es.jobs.load(tmp_path / "jobs.json")
    return slot


def test_a_stopped_service_is_woken_runs_its_job_once_rearms_and_exits(home, tmp_path, connect, cli, start_timer):
    with ActivatingSocket(home, tmp_path / "serve.log") as door, ThreadPoolExecutor(5) as threads:
        timer = start_timer(door.url)
        es = connect(agent_settings(timer.url, door.url) + "\nhttp.idle_seconds = 1", clock=None)
        slot = add_hourly(es, tmp_path, 2)
        cli("chronos", "sync")
        assert timer.armed() == {"job": slot}

        service = door.activate()
        assert datetime.now(UTC) >= datetime.fromisoformat(slot)
        token = timer.token()
        fires = list(threads.map(lambda _: post_fire(door.url, token, job_id="job", fire_at=slot), range(5)))
        assert service.wait(60) == 0

        (run,) = es.runs.list()
        assert (run.status, run.source, run.scheduled_for.isoformat()) == ("completed", "chronos", slot)
        assert {fire.json()["run_id"] for fire in fires} == {run.id}
        assert sum(fire.json()["status"] == "duplicate" for fire in fires) >= 4
        assert timer.armed() == {"job": (run.scheduled_for + timedelta(hours=1)).isoformat()}

        late = threads.submit(post_fire, door.url, token, job_id="job", fire_at=slot)
        assert door.activate().wait(60) == 0
        assert (late.result().status_code, late.result().json()["status"]) == (200, "duplicate")
    assert (home / "runs.txt").read_text() == "ran\n"
    assert [node.state for node in es.recovery.nodes(role="serve")] == ["stopped", "stopped"]


def test_only_a_token_that_is_right_in_every_way_fires(agent, portal, serve, tmp_path):
    slot, served, issuer = add_hourly(agent, tmp_path, -1), serve(), portal.url
    _, claims, _ = fire_token(KEY, issuer).split(".")

    def encode(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    symmetric = encode(b'{"alg":"HS256","typ":"JWT"}') + "." + claims
    wrong = {
        "audience": fire_token(KEY, issuer, aud="agent:two"),
        "no audience": fire_token(KEY, issuer, aud=None),
        "issuer": fire_token(KEY, issuer + "/other"),
        "no issuer": fire_token(KEY, None),
        "purpose": fire_token(KEY, issuer, purpose="login"),
        "no purpose": fire_token(KEY, issuer, purpose=None),
        "key": fire_token(ec.generate_private_key(ec.SECP256R1()), issuer),
        "kind of key": fire_token(rsa.generate_private_key(65537, 2048), issuer, "RS256"),
        "algorithm none": fire_token(None, issuer, "none"),
        "algorithm HS256": f"{symmetric}.{encode(hmac.digest(public_pem(KEY).encode(), symmetric.encode(), 'sha256'))}",
        "expired": fire_token(KEY, issuer, exp=int(time.time()) - 31),
        "never expires": fire_token(KEY, issuer, exp=None),
        "the API's token": served.token,
    }
    for what, token in wrong.items():
        refused = post_fire(served.url, token, job_id="job", fire_at=slot)
        assert (refused.status_code, refused.json()["error"]) == (401, "invalid fire token"), what
    assert agent.runs.list() == []

    right = fire_token(KEY, issuer)
    assert post_fire(served.url, right).json()["error"] == "missing job_id"
    assert post_fire(served.url, right, job_id="nobody", fire_at=slot).json()["status"] == "gone"
    accepted = post_fire(served.url, right, job_id="job", fire_at=slot)
    assert (accepted.status_code, accepted.json()["status"]) == (202, "accepted")
    assert [run.id for run in agent.runs.list()] == [accepted.json()["run_id"]]
    assert post_fire(served.url, right, job_id="job", fire_at=portal_time(agent)).status_code == 425


def portal_time(es, job="job"):
    return es.jobs.get(job).next_run_at.isoformat()


def test_timers_follow_changes_from_other_processes_and_outlast_an_outage(agent, portal, serve):
    portal.armed["orphan"] = "2999-01-01T00:00:00+00:00"
    agent.jobs.add("job", schedule="every 5h", command="true")
    serve()
    wait_for(lambda: portal.armed == {"job": portal_time(agent)}, "the first reconcile")

    portal.down = True
    portal.seen.clear()
    agent.jobs.edit("job", schedule="every 7h")
    agent.jobs.add("a/b", schedule="every 9h", command="true")
    wait_for(lambda: portal.seen, "a call that fails")
    portal.down = False
    both = {"job": portal_time(agent), "a/b": portal_time(agent, "a/b")}
    for change, expected in (
        (lambda: None, both),
        (agent.jobs.pause_all, {}),
        (agent.jobs.resume_all, both),
        (lambda: agent.jobs.pause("a/b"), {"job": both["job"]}),
        (lambda: agent.jobs.remove("job"), {}),
    ):
        change()
        wait_for(lambda: portal.armed == expected, f"the timers to be {expected}")  # noqa: B023
    body = next(body for path, _, body in portal.seen if path.endswith("/provision"))
    assert body["dedup_key"] == f"{body['job_id']}:{body['fire_at']}"


def test_with_no_service_up_a_change_arms_its_own_timer(agent, portal):
    agent.wiring.store.listeners.append(Armer(agent.wiring.store, agent.wiring.presence))
    agent.jobs.add("job", schedule="every 5h", command="true")
    wait_for(lambda: portal.armed == {"job": portal_time(agent)}, "the timer")
    agent.jobs.pause("job")
    wait_for(lambda: portal.armed == {}, "it to be cancelled")


def test_a_lost_fire_is_made_up_for_and_a_retry_gets_a_wake_up(agent, portal, cli, home, tmp_path):
    configure(home, "chronos.misfire_grace_seconds = 60\nhttp.idle_seconds = 1")
    add_hourly(agent, tmp_path, -61, command="false", retries=1, retry_delay=1000)
    cli("serve", "--port", 0, "--exit-when-idle")
    (run,) = agent.runs.list()
    assert (run.source, run.status) == ("schedule", "failed")
    assert portal.armed == {"job": portal_time(agent), WAKE: (run.finished_at + timedelta(seconds=1000)).isoformat()}


def test_a_running_service_does_retries_itself(agent, portal, serve, tmp_path):
    slot = add_hourly(agent, tmp_path, -1, command="false", retries=1, retry_delay=0.1)
    post_fire(serve().url, fire_token(KEY, portal.url), job_id="job", fire_at=slot).raise_for_status()
    wait_for(lambda: [run.source for run in agent.runs.list(status="failed")] == ["retry", "chronos"], "the retry")


def test_with_no_token_it_says_so_and_ticks(portal, connect, serve, tmp_path):
    es = connect(f'chronos.portal_url = "{portal.url}"\nchronos.callback_url = "{portal.url}"', clock=None)
    add_hourly(es, tmp_path, -1)
    served = serve()
    wait_for(lambda: es.runs.list(status="completed"), "the ticker")
    assert "chronos.token; falling back to the built-in ticker" in served.log.read_text()
    assert portal.seen == []


@pytest.mark.parametrize("key", ["expected_audience", "nas_jwks_url"])
def test_it_refuses_to_arm_timers_whose_fires_it_would_refuse(agent, cli, key):
    refused = cli("serve", "--port", 0, code=1, env={f"HERMES_ES_CHRONOS__{key.upper()}": ""})
    assert f"needs chronos.{key}" in refused.stderr
