"""A look at the jobs that loads neither the models nor the store, which is three quarters of a short command's time.

It only ever answers for a SQLite store whose settings and versions the full route has checked, unchanged, and noted.
For anything else, errors included, it gives None, and the full route answers. A test holds the two routes equal.
"""

import hashlib
import json
import os
import sqlite3
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from hermes_es.domain.times import micros, utc
from hermes_es.home import CONFIG_FILE, DATABASE_FILE

_NOTE_FILE = "settings.checked"
_VERSIONS = "SELECT key, value FROM meta WHERE key IN ('format', 'views', 'erasing') ORDER BY key"
_JOBS = """
    SELECT ref, status, next_at, fired, schedule, policy, task,
        (SELECT status FROM runs WHERE job = jobs.id AND ended IS NOT NULL ORDER BY opened DESC LIMIT 1),
        status = 'scheduled' AND next_at <= ? AND NOT EXISTS (SELECT 1 FROM controls WHERE status = 'paused')
    FROM jobs WHERE status NOT IN ('removed', 'forgotten') ORDER BY opened
"""


class Line(NamedTuple):
    """The fields of a `JobReport` that the table shows."""

    id: str
    name: str
    state: str
    overdue: bool
    schedule: str
    tz: str
    next_run_at: datetime | None
    last_status: str | None
    fired: int
    repeat: int | None
    deliver: list[str]


def glance(home: Path) -> tuple[list[Line], str] | None:
    """The jobs, and the configured zone."""
    with suppress(OSError, ValueError, sqlite3.Error), closing(_open(home)) as database:
        checked, tz, overdue_seconds = json.loads((home / _NOTE_FILE).read_bytes())
        if checked == _fingerprint(home, database):
            late = time.time_ns() // 1000 - micros(overdue_seconds)
            return [_line(*row) for row in database.execute(_JOBS, (late,))], tz
    return None


def note_checked(home: Path, tz: str, overdue_seconds: float) -> None:
    with suppress(OSError), closing(_open(home)) as database:  # on a full disk, the next listing is merely slower
        (home / _NOTE_FILE).write_text(json.dumps([_fingerprint(home, database), tz, overdue_seconds]))


def _open(home: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{(home / DATABASE_FILE).as_uri()}?mode=ro", uri=True)


def _fingerprint(home: Path, database: sqlite3.Connection) -> str:
    """Of all that the checks depend on: the settings, the host's zone, the store's versions and this installation."""
    config = home / CONFIG_FILE
    facts = (
        config.exists() and config.read_bytes(),
        sorted(
            item
            for item in os.environ.items()
            if item[0].startswith(("HERMES_", "TZ")) or item[0].endswith(("_TOKEN", "_CHANNEL"))
        ),
        os.path.realpath("/etc/localtime"),
        database.execute(_VERSIONS).fetchall(),
        Path(__file__).stat().st_mtime_ns,
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _line(
    ref: str,
    state: str,
    next_at: int | None,
    fired: int,
    schedule: str,
    policy: str,
    task: str,
    last: str | None,
    late: int | None,
) -> Line:
    plan, work = json.loads(schedule), json.loads(task)
    when = None if next_at is None else utc(next_at)
    repeat, deliver = json.loads(policy).get("repeat"), work.get("deliver", [])
    return Line(
        ref, work.get("name") or ref, state, bool(late), plan["text"], plan["tz"], when, last, fired, repeat, deliver
    )
