"""The routes, against a real `serve`."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import configure, shell_agent, wait_for

JOB = {"id": "job", "schedule": "every 5h", "command": "echo hello"}


def ok(response):
    assert response.is_success, response.text
    return response.json()


def problem(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    body = response.json()
    assert (body["status"], body["error"]) == (status, body["detail"])
    return body["detail"]


def test_hermess_job_routes_keep_their_shapes(serve):
    http = serve().http
    new = {"name": "Digest", "schedule": "0 9 * * 1-5", "prompt": "Sum up", "skills": None, "repeat": 3, "colour": 1}
    created = http.post("/api/jobs", json=new)
    job = created.json()["job"]
    assert (created.status_code, len(job["id"]), job["latest_execution"]) == (200, 12, None)
    assert job["schedule"] == {"kind": "cron", "expr": "0 9 * * 1-5", "display": "0 9 * * 1-5"}
    assert (job["repeat"], job["deliver"], job["enabled"]) == ({"times": 3, "completed": 0}, "local", True)
    path = f"/api/jobs/{job['id']}"
    assert ok(http.get(path)) == {"job": job}

    edited = ok(http.patch(path, json={"enabled": False, "skill": "news", "repeat": None, "tz": "Asia/Tokyo"}))["job"]
    assert (edited["state"], edited["skills"], edited["repeat"]["times"]) == ("paused", ["news"], None)
    assert (edited["prompt"], edited["next_run_at"][-14:]) == ("Sum up", "09:00:00+09:00")
    assert ok(http.get("/api/jobs")) == {"jobs": []}
    assert ok(http.get("/api/jobs?include_disabled=1")) == {"jobs": [edited]}
    assert ok(http.get("/api/jobs", params={"at": job["position"]})) == {"jobs": [job]}
    assert ok(http.post(f"{path}/resume"))["job"]["enabled"]

    assert "schedule" in problem(http.post("/api/jobs", json={**new, "schedule": "0 0 30 2 *"}), 400)
    assert "name" in problem(http.post("/api/jobs", json={**new, "name": ""}), 400)
    assert "did you mean catch_up" in problem(http.patch(path, json={"catchup": "all"}), 400)
    assert "no field" in problem(http.patch(path, json={"colour": 1}), 400)
    assert "not valid JSON" in problem(http.patch(path, content=b'{"prompt": "\\ud800"}'), 400)
    assert ok(http.delete(path)) == {"ok": True}
    problem(http.get(path), 404)


def test_a_page_of_jobs_is_full_however_many_are_disabled(serve, connect):
    es = connect(clock=None)
    for number in range(1100):
        es.jobs.add(f"job {number}", schedule="every 5h", command="true")
        if number not in (3, 700, 1099):
            es.jobs.pause(f"job {number}")
    http = serve().http
    first = http.get("/api/jobs?limit=2")
    last = http.get(first.links["next"]["url"])
    assert [[job["id"] for job in ok(page)["jobs"]] for page in (first, last)] == [["job 3", "job 700"], ["job 1099"]]
    assert not last.links
    every = ok(http.get("/api/jobs?include_disabled=1"))["jobs"]
    assert [job["id"] for job in every] == [f"job {number}" for number in range(1100)]


def test_a_listed_job_has_its_latest_run_and_the_outcome_of_its_last_finished_one(serve, connect):
    es = connect(clock=None)
    for id in ("idle", "failed", "busy", "overtaken"):
        es.jobs.add(id, schedule="every 5h", command="true")
    es.runs.claim("overtaken", remote=True)
    ended = {id: es.runs.fail(es.runs.claim(id).id, error=f"{id} broke").id for id in ("failed", "busy", "overtaken")}
    latest = {**ended, "busy": es.runs.claim("busy", remote=True).id}
    http, at = serve().http, es.events.head()
    es.runs.fail(latest["busy"], error="later")
    idle, *others = ok(http.get(f"/api/jobs?at={at}"))["jobs"]
    assert (idle["latest_execution"], idle["last_status"]) == (None, None)
    assert {job["id"]: job["latest_execution"]["id"] for job in others} == latest
    assert [job["last_error"] for job in others] == [f"{id} broke" for id in ended]
    assert others == [ok(http.get(f"/api/jobs/{id}?at={at}"))["job"] for id in ended]


def test_a_jobs_extra_keys_cannot_stand_in_for_its_own(serve, connect):
    connect(clock=None).jobs.add(**JOB, extra={"id": "other", "enabled": False, "provider": "mine"})
    (job,) = ok(serve().http.get("/api/jobs"))["jobs"]
    assert (job["id"], job["enabled"], job["provider"]) == ("job", True, "mine")


def test_a_job_may_have_any_id(serve):
    http = serve().http
    for id in ("team/nightly", "a/pause", "a/run/", "50% off? #1", "büro 日本"):
        ok(http.post("/api/jobs", json={**JOB, "id": id}))
        for path in (f"/api/jobs/{quote(id)}", f"/api/jobs/{quote(id, safe='')}"):
            assert ok(http.get(path))["job"]["id"] == id
            assert ok(http.post(f"{path}/pause"))["job"]["id"] == id
        run = ok(http.post(f"{path}/run"))["run"]
        assert ok(http.get(f"/api/runs/{run['id']}?wait=60"))["status"] == "completed"
        assert ok(http.get(f"/api/runs/{run['id']}/output"))["output"].strip() == "hello"
        assert ok(http.get(f"/api/schedule/{quote(id)}"))["state"] == "paused"
        assert ok(http.get(f"/api/why/{quote(id)}"))["kind"] == "job"


def test_a_remote_worker_claims_stamps_and_finishes(serve):
    http = serve().http
    ok(http.post("/api/jobs", json=JOB))
    done, failed, cancelled = (ok(http.post("/api/runs", json={"job": "job"})) for _ in range(3))
    for run in (done, failed, cancelled):
        assert (run["status"], run["node"]) == ("claimed", None)
        ok(http.post(f"/api/runs/{run['id']}/start"))
        assert ok(http.post(f"/api/runs/{run['id']}/progress"))["progress_at"]
    assert ok(http.post(f"/api/runs/{done['id']}/complete", json={"output": "sent"}))["status"] == "completed"
    assert ok(http.post(f"/api/runs/{failed['id']}/fail", json={"error": "no disk"}))["error"] == "no disk"
    ok(http.post(f"/api/runs/{cancelled['id']}/cancel"))
    problem(http.post(f"/api/runs/{cancelled['id']}/progress"), 409)
    late = ok(http.post(f"/api/runs/{cancelled['id']}/complete", json={"output": "too late"}))
    assert (late["status"], late["late_result"]) == ("failed", True)
    assert [run["status"] for run in ok(http.get("/api/runs", params={"at": failed["position"]}))] == ["claimed"] * 2
    changes = ok(http.get("/api/diff", params={"a": done["position"], "b": failed["position"]}))["changes"]
    assert [(change["id"], change["change"]) for change in changes] == [(failed["id"], "added")]


def test_following_the_links_gives_each_row_once(serve, home):
    shell_agent(home, "cat")
    served = serve()
    for number in range(5):
        ok(served.http.post("/api/jobs", json={**JOB, "id": f"job {number}"}))
        ok(served.http.post("/api/runs", json={"job": "job 0"}))
        served.outcome(served.send("hello", chat=number))
    at = ok(served.http.get("/api/events/head"))["position"]
    for path in ("schedule?", "runs?job=job+0", "sessions?", "turns?", "events?", "events?newest_first=1&type=run"):
        whole, rows, url = ok(served.http.get(f"/api/{path}&at={at}")), [], f"/api/{path}&at={at}&limit=2"
        while url:
            response = served.http.get(url)
            assert 1 <= len(ok(response)) <= 2
            rows, url = rows + response.json(), response.links.get("next", {}).get("url")
        assert rows == whole and len(rows) >= 5, path


def test_a_page_of_events_ends_early_on_large_texts_unless_they_are_clipped(serve, connect):
    es = connect(clock=None)
    es.jobs.add("loud", schedule="manual")
    for _ in range(4):
        with es.runs.track("loud") as run:
            run.output = "x" * (3 << 20)
    http = serve().http
    first = http.get("/api/events?type=run.completed")
    last = http.get(first.links["next"]["url"])
    assert [[len(event["data"]["output"]) for event in ok(page)] for page in (first, last)] == [[3 << 20] * 2] * 2
    assert len({event["position"] for page in (first, last) for event in ok(page)}) == 4
    clipped = http.get("/api/events?type=run.completed&clip=3")
    assert [event["data"]["output"] for event in ok(clipped)] == ["xxx…"] * 4
    assert not last.links and not clipped.links


def test_a_double_click_with_one_key_is_one_run_even_across_a_restart(serve):
    served = serve()
    ok(served.http.post("/api/jobs", json=JOB))

    def click(_=None):
        return served.http.post("/api/jobs/job/run", headers={"Idempotency-Key": "click"})

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(click, range(8)))
    served.stop()
    served = serve()
    answers.append(click())
    (run,) = ok(served.http.get("/api/runs"))
    assert {(ok(answer)["run"]["id"], ok(answer)["run"]["status"]) for answer in answers} == {(run["id"], "claimed")}
    assert sum("idempotent-replayed" not in answer.headers for answer in answers) == 1
    claimed, answered = ok(served.http.get("/api/events?type=run.claimed,request"))
    assert claimed["command"] == answered["command"]
    problem(served.http.post("/api/jobs/job/pause", headers={"Idempotency-Key": "click"}), 422)


def test_a_key_keeps_nobodys_text_and_a_refusal_does_not_use_it_up(serve, home):
    shell_agent(home, "cat")
    http, key = serve().http, {"Idempotency-Key": "private key"}
    message = {"platform": "api", "chat_id": "private chat", "text": "private text"}
    problem(http.post("/api/runs", json={"job": "nobody"}, headers=key), 404)
    first, again = (http.post("/api/messages", json=message, headers=key) for _ in range(2))
    assert (again.status_code, ok(again)) == (202, ok(first))
    problem(http.post("/api/messages", json={**message, "text": "other"}, headers=key), 422)
    ok(http.post("/api/jobs", json={**JOB, "id": "private job"}, headers={"Idempotency-Key": "second"}))
    stored = http.get("/api/events?type=request")
    assert len(ok(stored)) == 2
    assert "private" not in stored.text


def test_a_full_queue_is_429_and_an_operator_can_clear_it(serve, home):
    shell_agent(home, "exec sleep 600")
    configure(home, 'queue.mode = "fifo"\nlimits.waiting_messages = 1')
    served = serve()
    http, first = served.http, served.send("one", chat="a/b")
    wait_for(lambda: ok(http.get("/api/turns")), "the first turn")
    second = served.send("two", chat="a/b")
    refused = http.post("/api/messages", json={"platform": "api", "chat_id": "a/b", "text": "three"})
    assert "limits.waiting_messages" in problem(refused, 429)
    assert refused.headers["retry-after"]
    assert [row["text"] for row in ok(http.get("/api/queue"))] == ["two"]

    path = f"/api/sessions/{quote(first['session_key'])}"
    assert ok(http.post(f"{path}/reset"))["previous_session_id"] == first["session_id"]
    assert served.outcome(second)["status"] == "cleared"
    assert ok(http.post(f"{path}/suspend")) == ok(http.get(path)) == ok(http.get("/api/recovery"))[0]


def test_a_store_that_cannot_be_written_is_503_and_the_request_can_be_repeated(serve, connect):
    es = connect("limits.lock_seconds = 1", clock=None)
    http = serve().http
    with es.wiring.store.maintenance():
        problem(http.post("/api/jobs", json=JOB), 503)
    ok(http.post("/api/jobs", json=JOB))


def test_metrics_show_what_is_open_and_what_has_happened(serve):
    http = serve().http
    ok(http.post("/api/jobs", json={**JOB, "schedule": "in 1s"}))
    wait_for(lambda: ok(http.get("/api/runs?status=completed")), "the run")
    ok(http.post("/api/runs", json={"job": "job"}))
    samples = {
        (sample.name.removeprefix("hermes_es_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
    }
    assert (samples["ready",], samples["runs_open",], samples["fire_lateness_seconds_count",]) == (1, 1, 1)
    assert (samples["events_total", "run.claimed"], samples["events_total", "run.unknown"]) == (2, 0)
