"""What happened in a range of time, as lanes: one for the service, and one for each job and session.

An answer is about as large as a screen however much history the range holds. A lane with more work than can be told
apart is counted into cells, and a long run's stamps are thinned to one a cell. Nothing is left out of a count.

Work ends once, at a known position. So its past state follows from its present row, and no row is refolded.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

from hermes_es.domain.errors import Invalid
from hermes_es.domain.job import Job
from hermes_es.domain.machine import Record, Value
from hermes_es.domain.session import Session
from hermes_es.domain.times import micros, utc
from hermes_es.store import log
from hermes_es.store.database import Rows
from hermes_es.store.reader import Reader
from projections import ledger, recovery, schedule
from projections.batching import marks
from projections.schedule import JOBS
from projections.sessions import SESSIONS
from projections.view import R, View

CELLS = 120
MOST_BARS = 200
"""In one lane."""
_DENSE = 10
"""A lane with work at one position in so many is quicker to count by scanning its table than by its index."""
_SILENT_STAMPS = 3
"""Work is shown as silent once it has missed this many stamps."""


class Bar(Value):
    """A run, a turn or a life of the service."""

    id: str
    status: str
    reason: str | None
    start: datetime
    end: datetime | None
    position: int
    stamps: list[datetime]
    silences: list[tuple[datetime, datetime]]


class Cell(Value):
    """All the work with one status that began in one of the range's `CELLS` equal parts."""

    index: int
    status: str
    count: int
    until: datetime
    """When the last of it ended."""


class Mark(Value):
    """Skipped slots or resets with one reason. Those that begin in the same cell are one mark."""

    reason: str
    first: datetime
    last: datetime
    count: int


class Lane(Value):
    id: str
    name: str
    bars: list[Bar]
    cells: list[Cell]
    marks: list[Mark]


class Timeline(Value):
    start: datetime
    end: datetime
    cells: int = CELLS
    service: Lane
    jobs: list[Lane]
    sessions: list[Lane]
    """Only those that had a turn in the range."""
    more: bool


class _Work(NamedTuple):
    """Where a view keeps what a bar needs."""

    table: str
    owner: str
    start: str
    end: str
    ended: str
    """The position of its end, or NULL."""
    reason: str = "reason"
    progress: str = "progress_at"


_RUNS = _Work("runs", "job", "claimed_at", "finished_at", "ended")
_TURNS = _Work("turns", "session", "started_at", "finished_at", "CASE WHEN finished_at IS NOT NULL THEN changed END")
_LIVES = _Work(
    "nodes", "role", "started_at", "last_seen_at", "CASE WHEN ended_at IS NOT NULL THEN changed END", "NULL", "NULL"
)


def timeline(db: Reader, start: int, end: int, text: str, page: int, size: int) -> Timeline:
    """One page of lanes: up to `size` jobs and as many sessions, whose names hold `text`."""
    if end <= start:
        raise Invalid("the range must end after it starts")
    window = _Window(db, start, end)
    after = window.before.position
    last_turn = f"FROM turns WHERE session = sessions.id AND opened <= {window.last} ORDER BY opened DESC LIMIT 1"
    had_turn = (
        f"(changed > {after} OR status = 'busy') AND (SELECT coalesce(finished_at, {end}) {last_turn}) >= {start}"
    )
    jobs = find_jobs(db, text, page * size, size + 1, after)
    sessions = find_sessions(db, text, page * size, size + 1, had_turn)
    return Timeline(
        start=utc(start),
        end=utc(end),
        service=window.service(),
        jobs=window.jobs(jobs[:size]),
        sessions=[window.session(session) for session in sessions[:size]],
        more=max(len(jobs), len(sessions)) > size,
    )


def find_jobs(db: Reader, text: str, offset: int, limit: int, since: int) -> list[Job]:
    """Oldest first: those whose name or id holds `text`, and that had not been removed at the position `since`."""
    where = (
        f"(status NOT IN ('removed', 'forgotten') OR changed > {since}) AND (? OR {_holds('folded_name')} OR ref = ?)"
    )
    params = (not text, text.casefold(), text)
    if not db.is_past:
        return _page(db, JOBS, where, params, "opened", offset, limit)
    return list(schedule.defined_as(db, where, params, offset + limit)[offset:])


def find_sessions(db: Reader, text: str, offset: int, limit: int, where: str = "TRUE") -> list[Session]:
    """Newest first: those whose key holds `text`."""
    where = f"status <> 'forgotten' AND (? OR {_holds('key')} OR {_holds('lower(key)')}) AND {where}"
    return _page(db, SESSIONS, where, (not text, text, text.lower()), "opened DESC", offset, limit)


def _holds(column: str) -> str:
    """Unlike LIKE, it gives no character a meaning, and is the same on both databases."""
    return f"replace({column}, ?, '') <> {column}"


def _page(db: Reader, view: View[R], where: str, params: Sequence[object], order: str, skip: int, size: int) -> list[R]:
    """`where` is asked of the present table, so that only the rows of one page are decoded or refolded."""
    statement = f"SELECT id FROM {view.name} WHERE opened <= ? AND {where} ORDER BY {order} LIMIT {size} OFFSET {skip}"
    return [db.need(view, id) for (id,) in db.sql.run(statement, (db.position, *params))]


class _Window:
    def __init__(self, db: Reader, start: int, end: int) -> None:
        self.db, self.start, self.end = db, start, end
        self.before, self.last = db.at(utc(start - 1)), db.at(utc(end)).position
        self._step = max((end - start) // CELLS, 1)

    def service(self) -> Lane:
        carried = [node.opened for node in recovery.live_nodes(self.before) if node.role == "serve"]
        return self._lane(_LIVES, "serve", carried, [], id="serve", name="Service")

    def jobs(self, jobs: Sequence[Job]) -> list[Lane]:
        carried: dict[str, list[int]] = {}
        for run in ledger.busy(self.before):
            carried.setdefault(run.job, []).append(run.opened)
        lanes = []
        for job in jobs:
            skips = self._marks("skips", "job", job.id, "first_slot", "last_slot", "slots")
            lanes.append(self._lane(_RUNS, job.id, carried.get(job.id, []), skips, id=job.ref, name=job.name))
        return lanes

    def session(self, session: Session) -> Lane:
        """It has one turn at a time, so only the last one before the range can reach into it."""
        last = "SELECT opened FROM turns WHERE session = ? AND opened <= ? ORDER BY opened DESC LIMIT 1"
        carried = [opened for (opened,) in self.db.sql.run(last, (session.id, self.before.position))]
        resets = self._marks("session_ids", "session", session.id, "at", "at", "1")
        return self._lane(_TURNS, session.id, carried, resets, id=session.key, name=session.key)

    def _lane(self, work: _Work, owner: str, carried: Sequence[int], found: list[Mark], **names: str) -> Lane:
        """`carried` are the positions of the work that was open when the range began."""
        db, over = self.db, f"{work.ended} <= {self.db.position}"
        status, end = f"CASE WHEN {over} THEN status ELSE 'running' END", f"CASE WHEN {over} THEN {work.end} END"
        seen = f"{work.start} <= {self.end} AND coalesce({end}, {db.now}) >= {self.start}"
        after, until = self.before.position, self._last(work, owner)
        within = f"opened > {after} AND opened <= {until}"
        own = f"{work.owner} = ? AND {within}"
        columns = f"id, {status}, CASE WHEN {over} THEN {work.reason} END, {work.start}, {end}, opened, version"
        select = f"SELECT {columns}, {work.progress} FROM {work.table} WHERE {seen} AND"
        rows = db.sql.run(f"{select} {own} ORDER BY opened LIMIT {MOST_BARS + 1}", (owner,))
        cells: Rows = []
        if len(rows) > MOST_BARS:
            if db.sql.run(f"SELECT count(*) FROM {work.table} WHERE {own}", (owner,))[0][0] * _DENSE > until - after:
                own = f"CAST({work.owner} AS TEXT) = ? AND {within}"
            counts = f"SELECT {self._cell(work.start)}, {status}, count(*), max(coalesce({end}, {db.now}))"
            rows, cells = [], db.sql.run(f"{counts} FROM {work.table} WHERE {own} AND {seen} GROUP BY 1, 2", (owner,))
        if carried:
            rows = [*db.sql.run(f"{select} opened IN ({','.join(map(str, carried))}) ORDER BY opened"), *rows]
        return Lane(
            bars=[self._bar(work, owner, row) for row in rows],
            cells=[Cell(index=cell, status=kind, count=n, until=utc(last)) for cell, kind, n, last in cells],
            marks=found,
            **names,
        )

    def _last(self, work: _Work, owner: str) -> int:
        """The lane's last position. Imported work was recorded after its time, so then the search goes to the end."""
        later = f"SELECT {work.start} FROM {work.table} WHERE {work.owner} = ? AND opened > ? ORDER BY opened LIMIT 1"
        imported = any(start <= self.end for (start,) in self.db.sql.run(later, (owner, self.last)))
        return self.db.position if imported else self.last

    def _cell(self, time: str) -> str:
        cell = f"({time} - {self.start}) * {CELLS} / {self.end - self.start + 1}"
        return f"CASE WHEN {time} < {self.start} THEN 0 ELSE {cell} END"

    def _marks(self, table: str, owner: str, id: str, first: str, last: str, count: str) -> list[Mark]:
        """A skip is recorded after its slots, and maybe long after."""
        rows = self.db.sql.run(
            f"SELECT reason, min({first}), max({last}), sum({count}) FROM {table} "
            f"WHERE {owner} = ? AND opened > ? AND opened <= ? AND reason IS NOT NULL AND {first} <= ? AND {last} >= ? "
            f"GROUP BY {self._cell(first)}, reason ORDER BY 2",
            (id, self.before.position, self.db.position, self.end, self.start),
        )
        return [Mark(reason=reason, first=utc(a), last=utc(b), count=int(n)) for reason, a, b, n in rows]

    def _bar(self, work: _Work, owner: str, row: Sequence[Any]) -> Bar:
        id, status, reason, start, end, opened, version, progress_at = row
        stamps, silences, until = [], [], end or self.db.now
        if work is not _LIVES and until - start > self._step:
            stamps = self._stamps(id if work is _RUNS else owner, opened, version) if progress_at else []
            silent = max(_SILENT_STAMPS * micros(self.db.settings.liveness.stamp_seconds), 2 * self._step)
            gaps = pairwise([start, *stamps, until])
            silences = [(utc(a), utc(b)) for a, b in gaps if b - a > silent and a < self.end and b > self.start]
        return Bar(
            id=id,
            status=status,
            reason=reason,
            start=utc(start),
            end=end and utc(end),
            position=opened,
            stamps=[utc(stamp) for stamp in stamps if self.start <= stamp <= self.end],
            silences=silences,
        )

    def _stamps(self, stream: str, opened: int, last: int) -> list[int]:
        """It halves each gap in the range that is wider than a cell, so it finds every silence and reads few events."""
        first = self.db.record(opened, log.NO_TEXT).version
        known: dict[int, Record] = {}
        wanted = [first, last]
        while wanted:
            where = f"originator_id = ? AND originator_version IN ({marks(wanted)})"
            known |= {read.version: read for read in log.where(self.db.sql, where, (stream, *wanted), log.NO_TEXT)}
            wanted = self._middles({version: _time(record) for version, record in known.items()})
        return sorted(
            _time(record)
            for record in known.values()
            if record.event.topic.endswith(".progressed") and record.position <= self.db.position
        )

    def _middles(self, times: Mapping[int, int]) -> list[int]:
        return [
            (a + b) // 2
            for a, b in pairwise(sorted(times))
            if b - a > 1 and times[b] - times[a] > self._step and times[a] < self.end and times[b] > self.start
        ]


def _time(record: Record) -> int:
    return getattr(record.event, "occurred_at", None) or record.at
