"""A home with files in the shapes that Hermes Agent 0.19.0 writes."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime

from tests.support.clock import at

_TABLES = {
    "executions": "id PRIMARY KEY, job_id, source, pid, status, claimed_at, started_at, finished_at, error",
    "gateway_routing": "scope, session_key, entry_json, updated_at, PRIMARY KEY (scope, session_key)",
    "sessions": "id PRIMARY KEY, source, session_key, chat_id, started_at, ended_at, end_reason, expiry_finalized",
    "messages": "id INTEGER PRIMARY KEY, session_id, role, content, tool_calls, timestamp",
    "delivery_obligations": "obligation_id PRIMARY KEY, session_key, platform, chat_id, content, state, created_at",
}


def epoch(time):
    return at(time) / 1e6


def host_time(time):
    """Hermes writes a session's times on the host's clock, without an offset."""
    return datetime.fromtimestamp(epoch(time)).isoformat()  # noqa: DTZ006


class HermesHome:
    def __init__(self, path):
        self.path = path
        self.jobs = {}
        if not (path / "config.yaml").exists():
            self.write("config.yaml", "timezone: Europe/Berlin\n")

    def write(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def database(self, name):
        (self.path / name).parent.mkdir(exist_ok=True)
        connection = sqlite3.connect(self.path / name, isolation_level=None)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    def put(self, table, **row):
        """Insert or replace a row. A column that the table lacks is added, as newer versions of Hermes do."""
        with closing(self.database("cron/executions.db" if table == "executions" else "state.db")) as db:
            db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({_TABLES[table]})")
            for column in row.keys() - {info[1] for info in db.execute(f"PRAGMA table_info({table})")}:
                db.execute(f"ALTER TABLE {table} ADD COLUMN {column}")
            db.execute(f"REPLACE INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})", [*row.values()])

    def job(self, id="digest", **fields):
        """Add or change a job. It is due daily at 08:00, from 4 January 2027."""
        usual = {
            "id": id,
            "name": id,
            "prompt": "Sum up the news.",
            "schedule": {"kind": "cron", "expr": "0 8 * * *", "display": "0 8 * * *"},
            "repeat": {"times": None, "completed": 0},
            "enabled": True,
            "next_run_at": "2027-01-04T08:00:00+01:00",
            "deliver": "local",
        }
        self.jobs[id] = {**self.jobs.get(id, usual), **fields}
        self.write("cron/jobs.json", {"jobs": list(self.jobs.values())})

    def delete_job(self, id):
        del self.jobs[id]
        self.write("cron/jobs.json", {"jobs": list(self.jobs.values())})

    def run(self, day, status="completed", job="digest", output=None, **row):
        """A run from 08:00:00 to 08:00:05 on that day of January 2027. Returns its id."""
        time = f"2027-01-{day:02}T08:00:0{{}}.250000+01:00".format
        ended = status not in ("claimed", "running")
        row = {
            "id": f"{job.encode().hex()[:30]:0<30}{day:02}",
            "claimed_at": time(0),
            "started_at": None if status == "claimed" else time(1),
            "finished_at": time(5) if ended else None,
            **row,
        }
        self.put("executions", job_id=job, status=status, source="builtin", **row)
        if output:
            self.write(f"cron/output/{job}/2027-01-{day:02}_08-00-05.md", output)
        return row["id"]

    def session(self, id, started="2027-01-03 23:00", chat="1", origin=None, key=None, **markers):
        """Make this id the present one of a Telegram chat. Returns the key."""
        key = key or f"agent:main:telegram:dm:{chat}"
        origin = {"platform": "telegram", "chat_id": chat, "chat_name": "Ada", "thread_id": None, **(origin or {})}
        times = dict.fromkeys(("created_at", "updated_at"), host_time(started))
        entry = {"session_key": key, "session_id": id, "origin": origin, **times, **markers}
        self.put("gateway_routing", scope="/moved", session_key=key, entry_json=json.dumps(entry), updated_at=0)
        self.put("sessions", id=id, source="telegram", session_key=key, chat_id=chat, started_at=epoch(started))
        return key

    def end_session(self, id, reason, time, by_watcher=False):
        with closing(self.database("state.db")) as db:
            change = "UPDATE sessions SET end_reason = ?, ended_at = ?, expiry_finalized = ? WHERE id = ?"
            db.execute(change, (reason, epoch(time), by_watcher, id))

    def say(self, session_id, role, content, **row):
        self.put("messages", session_id=session_id, role=role, content=content, **row)

    def snapshot(self):
        """Every file's bytes and time, and every folder's time, which a side file that came and went would change."""
        paths = (self.path, *self.path.rglob("*"))
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}
