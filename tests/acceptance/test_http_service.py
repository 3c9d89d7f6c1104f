"""The event stream, the stop, and what systemd is told."""

import asyncio
import json
import signal
import socket
from itertools import islice

import httpx
import pytest

from hermes_es.api import working
from hermes_es.http import systemd
from hermes_es.http.access import Access
from hermes_es.http.app import make_app
from hermes_es.http.site import Site
from hermes_es.runtime.service import Service
from tests.support.programs import configure


def events(stream):
    id = None
    for line in stream.iter_lines():  # which, like many clients, also breaks lines at U+2028
        if line.startswith("id: "):
            id = int(line[4:])
        elif line.startswith("data: "):
            event = json.loads(line[6:])
            assert event["position"] == id
            yield event


def request(served, path):
    line = socket.create_connection(("127.0.0.1", served.http.base_url.port), 60)
    line.sendall(f"GET {path} HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {served.token}\r\n\r\n".encode())
    return line


@pytest.fixture
def notices(tmp_path, monkeypatch):
    """The socket on which systemd would listen. Its path is relative, as a socket's may not be long."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    monkeypatch.setenv("WATCHDOG_USEC", "60000")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
        line.bind("notify")
        line.settimeout(60)
        yield line


def test_the_stream_follows_other_processes_and_resumes_without_a_gap(serve, connect):
    es, http = connect(clock=None), serve().http
    with http.stream("GET", "/api/events/stream?type=job") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        es.queue.send("not of that type")
        es.jobs.add("first\u2028job", schedule="manual")
        first = next(events(stream))
    assert (first["type"], first["data"]["task"]["id"]) == ("job.created", "first\u2028job")
    for number in range(120):
        es.jobs.add(f"job {number}", schedule="manual")
    missed = list(range(first["position"] + 1, es.events.head() + 1))
    with http.stream("GET", "/api/events/stream?after=0", headers={"Last-Event-ID": str(first["position"])}) as stream:
        assert [event["position"] for event in islice(events(stream), len(missed))] == missed
    assert http.get("/api/events/stream?after=999999").status_code == 400
    assert http.get("/api/events/stream?type=nonsense").status_code == 400


def test_readers_that_stall_or_wait_hold_up_neither_writers_nor_the_stop(serve):
    served = serve()
    served.http.post("/api/jobs", json={"id": "job", "schedule": "manual"}).raise_for_status()
    run = served.http.post("/api/runs", json={"job": "job"}).json()
    with (
        request(served, "/api/events/stream?after=0") as stalled,
        request(served, f"/api/runs/{run['id']}?wait=3600") as waiting,
        served.http.stream("GET", "/api/events/stream?type=node") as following,
    ):
        for number in range(20):  # more than the sockets' buffers hold
            job = {"id": f"job {number}", "schedule": "manual", "prompt": "x" * 1_000_000}
            served.http.post("/api/jobs", json=job).raise_for_status()
        assert served.stop() == 0
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert b'"status":"claimed"' in waiting.makefile("rb").read()
        following.read()  # raises unless the stream was ended properly
    assert "ERROR" not in served.log.read_text()


def test_systemd_hears_of_readiness_a_restart_and_the_stop(serve, notices):
    served = serve()
    assert [notices.recv(100), notices.recv(100)] == [b"READY=1", b"WATCHDOG=1"]
    notices.setblocking(False)
    drain(notices)
    notices.settimeout(60)
    served.process.send_signal(signal.SIGUSR1)
    assert b"RELOADING=1" in iter(lambda: notices.recv(100), None)
    assert b"READY=1" in iter(lambda: notices.recv(100), None)
    served.process.terminate()
    assert b"STOPPING=1" in iter(lambda: notices.recv(100), None)
    assert served.process.wait(60) == 0


def drain(line):
    heard = []
    try:
        while True:
            heard.append(line.recv(100))
    except BlockingIOError:
        return heard


def test_a_stalled_scheduler_is_not_ready_and_starves_the_watchdog(es, clock, notices):
    notices.setblocking(False)

    async def scenario():
        async with working.node(es.wiring, "serve") as context:
            service, hear = Service(context), asyncio.get_running_loop().sock_recv
            app = make_app(Site(es.wiring, service), Access("token", {}))
            http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://here")
            assert (await http.get("/readyz")).status_code == 503
            running, reporting = asyncio.create_task(service.run()), asyncio.create_task(systemd.report(service))
            assert [await hear(notices, 100), await hear(notices, 100)] == [b"READY=1", b"WATCHDOG=1"]
            with es.wiring.store.maintenance():  # the scheduler cannot step
                clock.advance("5m")
                drain(notices)
                assert [(await http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(hear(notices, 100), 0.2)
            await asyncio.to_thread(es.jobs.add, "wakes it", schedule="manual")
            assert await hear(notices, 100) == b"WATCHDOG=1"
            reporting.cancel()
            service.stop()
            await running

    asyncio.run(asyncio.wait_for(scenario(), 60))


def test_without_chronos_it_exits_only_once_no_job_is_scheduled(cli, connect, home):
    configure(home, "http.idle_seconds = 0.5")
    es = connect(clock=None)
    es.jobs.add("job", schedule="in 5s", command="true")
    assert "does not exit while a job is scheduled" in cli("serve", "--port", 0, "--exit-when-idle").stdout
    assert [run.status for run in es.runs.list()] == ["completed"]
