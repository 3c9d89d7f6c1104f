"""DBOS, APScheduler and stock eventsourcing. It runs in their environment: others_side.py WORKLOAD NUMBER STORE."""

import sys
import threading
import time
from datetime import UTC, datetime, timedelta

from callers import per_second
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event


def dbos(callers, store):
    """A workflow of one step is also three commits."""
    from dbos import DBOS

    url = store if "://" in store else f"sqlite:///{store}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    def step():
        return ""

    @DBOS.workflow()
    def run():
        return step()

    DBOS.launch()
    try:
        return per_second(run, callers)
    finally:
        DBOS.destroy()


class Run(Aggregate):
    def __init__(self, job):
        self.job, self.status = job, "claimed"

    @event("Started")
    def start(self):
        self.status = "running"

    @event("Completed")
    def complete(self, output):
        self.status = "completed"


def application(store):
    if "://" not in store:
        return Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": store})
    from psycopg.conninfo import conninfo_to_dict

    given = {f"POSTGRES_{name.upper()}": value for name, value in conninfo_to_dict(store).items()}
    return Application(env={"PERSISTENCE_MODULE": "eventsourcing.postgres", "POSTGRES_PASSWORD": "none", **given})


def stock(callers, store):
    app = application(store)

    def record():
        run = Run("job")
        app.save(run)
        run.start()
        app.save(run)
        run.complete("")
        app.save(run)

    return per_second(record, callers)


def stock_read(events, store):
    """Events a second that are read from the notification log and decoded. Nothing is folded or written."""
    app = application(store)
    for _ in range(events // 3000):
        runs = [Run("job") for _ in range(1000)]
        for run in runs:
            run.start()
            run.complete("")
        app.save(*runs)
    began, position = time.perf_counter(), 0
    while page := app.recorder.select_notifications(position + 1, 1000):
        for notification in page:
            app.mapper.to_domain_event(notification)
        position = page[-1].id
    return position / (time.perf_counter() - began)


started = []
all_started = threading.Event()


def nothing(count):
    started.append(time.time())
    if len(started) >= count:
        all_started.set()


def apscheduler(count, store):
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler

    scheduler = BackgroundScheduler(jobstores={"default": SQLAlchemyJobStore(f"sqlite:///{store}")}, timezone=UTC)
    scheduler.start()
    due = datetime.now(UTC) + timedelta(seconds=8)
    for _ in range(count):
        scheduler.add_job(nothing, "interval", hours=1, start_date=due, args=[count], misfire_grace_time=None)
    assert datetime.now(UTC) < due and all_started.wait(120)
    scheduler.shutdown()
    return max(started) - due.timestamp()


if __name__ == "__main__":
    print(globals()[sys.argv[1]](int(sys.argv[2]), sys.argv[3]))
