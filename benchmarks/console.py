"""How long the console's pages wait for the API."""

import sys
import tempfile
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from benchmarks.homes import median_seconds
from tests.support.programs import Served


def slowest_page(home) -> tuple[str, float]:
    """The page whose requests take longest, and its seconds. It starts `serve` on the home, which adds a few events."""
    return max(page_seconds(home).items(), key=lambda page: page[1])


def page_seconds(home) -> dict[str, float]:
    """Each page's requests, the frame's included, one after another: now, and halfway through the log."""
    with tempfile.TemporaryDirectory() as folder:
        served = Served(Path(home), Path(folder) / "serve.log")
        try:
            ask = partial(_ask, served.wait_until_ready().http)
            middle = ask("events/head")["position"] // 2
            return {
                f"{page}, {when}": median_seconds(partial(_load, ask, at, requests), 5)
                for when, at in (("now", {}), ("in the past", {"at": middle}))
                for page, requests in _pages(partial(ask, **at)).items()
            }
        finally:
            served.stop()


def _ask(http, path, **params):
    return http.get(f"/api/{path}", params=params).raise_for_status().json()


def _load(ask, at, requests):
    for path, params in [("console/instant", {}), *requests]:
        ask(path, **params, **at)
    if at:
        ask(f"steps/{at['at']}")


def _pages(ask):
    """The requests of hermes_es/http/console/static/pages. The timeline ends at the last run, so it is full."""
    run, key = ask("runs", limit=1)[0], ask("turns", limit=1)[0]["session_key"]
    job, end = run["job_id"], datetime.fromisoformat(run["claimed_at"])

    def timeline(**span):
        return [("console/timeline", {"start": (end - timedelta(**span)).isoformat(), "end": end.isoformat()})]

    return {
        "overview": [("status", {}), ("console/trouble", {}), ("console/jobs", {})],
        "timeline of a month": timeline(days=30),
        "timeline of three hours": timeline(hours=3),
        "timeline of a second": timeline(seconds=1),
        "job": [
            (f"schedule/{job}", {}),
            *((path, {"job": job, "limit": 20}) for path in ("runs", "skips")),
            (f"why/{job}", {}),
        ],
        "run": [
            *((path.format(run["id"]), {}) for path in ("runs/{}", "runs/{}/output", "why/{}")),
            ("deliveries", {"work": run["id"]}),
        ],
        "sessions": [("console/sessions", {})],
        "session": [
            (f"sessions/{key}", {}),
            *((path, {"session": key, "limit": 20}) for path in ("queue", "messages", "session-ids")),
            (f"why/{key}", {}),
        ],
        "log": [("events", {"newest_first": True, "limit": 50, "clip": 5000})],
        "log of a job": [("events", {"job": job, "newest_first": True, "limit": 50, "clip": 5000})],
        "log of a rare type": [("events", {"type": "run.unknown", "newest_first": True, "limit": 50, "clip": 5000})],
    }


if __name__ == "__main__":
    for name, seconds in page_seconds(sys.argv[1]).items():
        print(f"{seconds * 1000:6.0f} ms  {name}")
