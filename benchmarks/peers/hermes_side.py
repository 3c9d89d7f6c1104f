"""Hermes Agent's side. It runs in Hermes's own environment: hermes_side.py WORKLOAD NUMBER."""

import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from callers import per_second
from cron import executions, jobs


def record(job="job"):
    run = executions.create_execution(job, source="builtin")
    executions.mark_execution_running(run["id"])
    assert executions.finish_execution(run["id"], success=True)


def runs(callers):
    for _ in range(executions.MAX_TERMINAL_EXECUTIONS):  # its ledger is this long in any home that is in use
        record()
    return per_second(record, callers)


def make_jobs(count):
    first = jobs.create_job("a prompt", "every 1d")
    jobs.save_jobs([{**first, "id": f"{number:012x}", "name": f"job {number}"} for number in range(count)])


def fire(count):
    """The bookkeeping of its ticker, in its order."""
    make_jobs(count)
    times = []
    for number in range(7):
        stored = jobs.load_jobs()
        stored[number]["next_run_at"] = (datetime.now(UTC) - timedelta(seconds=1)).isoformat()
        jobs.save_jobs(stored)
        began = time.perf_counter()
        (due,) = jobs.get_due_jobs()
        jobs.advance_next_run(due["id"])
        record(due["id"])
        jobs.mark_job_run(due["id"], True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def turn(count):
    """The lookup before a turn and the update after it. Writing the transcript is left out, in Hermes's favour."""
    from gateway.config import GatewayConfig, Platform
    from gateway.session import SessionSource, SessionStore

    store = SessionStore(jobs.HERMES_DIR / "sessions", GatewayConfig())
    sources = [SessionSource(platform=Platform.TELEGRAM, chat_id=str(number)) for number in range(count)]
    store._persist_routing_data = lambda *_: None  # filling it would take minutes otherwise
    for source in sources:
        store.get_or_create_session(source)
    del store._persist_routing_data
    times = []
    for source in sources[:25]:
        began = time.perf_counter()
        store.update_session(store.get_or_create_session(source).session_key, last_prompt_tokens=100)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def cron_list(count):
    make_jobs(count)
    times = []
    for _ in range(11):
        began = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("hermes"), "cron", "list"], capture_output=True, check=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](int(sys.argv[2])))
