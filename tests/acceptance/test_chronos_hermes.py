"""Hermes Agent's own Chronos provider, client and token verifier, against our timer."""

import json

from tests.support.chronos import *  # noqa: F403  the fixture
from tests.support.chronos import TOKEN
from tests.support.hermes import *  # noqa: F403  the fixture
from tests.support.programs import wait_for

CREATE = """
from datetime import datetime, timedelta, timezone
from cron import jobs
soon = (datetime.now(timezone.utc) + timedelta(seconds=2)).isoformat()
for schedule in (soon, "every 9h"):
    print(jobs.create_job(prompt="", schedule=schedule, script="mark.sh", no_agent=True)["id"])
"""


def test_hermes_arms_our_timer_is_fired_by_it_and_cancels(hermes, start_timer, tmp_path):
    callback_url = "http://127.0.0.1:8642"
    timer = start_timer(callback_url)
    keys = {"portal_url": timer.url, "nas_jwks_url": f"{timer.url}/.well-known/jwks.json"}
    chronos = {**keys, "callback_url": callback_url, "expected_audience": "agent:one"}
    hermes.configure({"cron": {"provider": "chronos", "chronos": chronos}})
    login = {"access_token": TOKEN, "expires_at": "2999-01-01T00:00:00+00:00"}
    (hermes.home / "auth.json").write_text(json.dumps({"version": 1, "providers": {"nous": login}}))
    (hermes.home / "scripts").mkdir(exist_ok=True)
    mark = tmp_path / "mark"
    (hermes.home / "scripts/mark.sh").write_text(f"echo ran >> {mark}\n")
    once, recurring = hermes.python(CREATE).stdout.split()

    hermes.gateway()
    wait_for(lambda: mark.exists() and list(timer.armed()) == [recurring], "Hermes to arm its jobs and take a fire")
    assert "source=chronos" in hermes("cron", "runs", once).stdout
    hermes("cron", "remove", recurring)
    hermes.python("from plugins.cron_providers.chronos import ChronosCronScheduler as S; S().reconcile()")
    assert timer.armed() == {}
    assert mark.read_text() == "ran\n"
