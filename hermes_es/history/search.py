"""Finding events, a page at a time.

The log is indexed by position, by (stream, version), and by the rarer types. The events of a job or a session lie in
many streams, which the views' own indexes name. They are gathered in windows of positions, each about one page wide.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import chain, islice
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack

import orjson

from hermes_es.domain.errors import Invalid
from hermes_es.domain.machine import Record
from hermes_es.domain.times import utc
from hermes_es.store import log
from hermes_es.store.database import Rows, Sql
from hermes_es.store.layout import LONG_SPAN
from hermes_es.store.reader import Point, Reader
from hermes_es.store.schema import NOTABLE, ROUTINE
from projections import EVENTS, ledger, schedule, sessions
from projections.batching import batches, marks
from projections.ledger import RUNS
from projections.outbox import DELIVERIES
from projections.view import View

T = TypeVar("T")
Reading = Callable[[], AbstractContextManager[Reader]]
PAGE = 500


class Filters(TypedDict, total=False):
    job: str | None
    """Its own events, and those of its runs and deliveries."""
    run: str | None
    session: str | None
    type: str | Sequence[str] | None
    """Such as `run.unknown`, `run` or `*.failed`. Several are a list, or divided by commas."""
    actor: str | None
    since: str | datetime | None
    until: str | datetime | None
    after: int | None
    before: int | None
    at: Point


class Subject(NamedTuple):
    """A stream, and the views whose rows name it in a column: each of those rows is a stream too."""

    stream: str
    children: tuple[tuple[View[Any], str], ...]


class Search(NamedTuple):
    """The events in (after, until] that match."""

    after: int
    until: int
    subject: Subject | None = None
    topics: Sequence[str] = ()
    actor: str | None = None


def of_job(stream: str) -> Subject:
    return Subject(stream, ((RUNS, "job"), (DELIVERIES, "subject")))


def of_session(stream: str) -> Subject:
    return Subject(stream, ((DELIVERIES, "subject"),))


def resolve(db: Reader, **filters: Unpack[Filters]) -> Search:
    if unknown := filters.keys() - Filters.__optional_keys__:
        raise TypeError(f"there is no filter {min(unknown)!r}")
    db = db.at(filters.get("at"))
    after, until = min(max(filters.get("after") or 0, 0), db.position), db.position
    if (before := filters.get("before")) is not None:
        until = min(until, max(before - 1, 0))
    if (first := filters.get("since")) is not None:
        after = max(after, db.at(utc(db.time(first) - 1)).position)
    if (end := filters.get("until")) is not None:
        until = min(until, db.at(utc(db.time(end))).position)
    return Search(after, until, _subject(db, filters), topics(filters.get("type")), filters.get("actor"))


def topics(wanted: str | Sequence[str] | None) -> list[str]:
    found: dict[str, None] = {}
    for pattern in filter(None, (wanted if isinstance(wanted, str) else ",".join(wanted or ())).split(",")):
        pattern = pattern.strip()[:80]
        matches = [topic for topic in EVENTS if fnmatchcase(topic, pattern) or topic.startswith(f"{pattern}.")]
        if not matches:
            family = pattern.partition(".")[0]
            known = [topic for topic in EVENTS if topic.startswith(f"{family}.")]
            known = known or sorted({topic.partition(".")[0] for topic in EVENTS})
            raise Invalid(f"there is no event type {pattern!r}; try {', '.join(known)}")
        found.update(dict.fromkeys(matches))
    return list(found)


def pages(
    read: Reading,
    search: Search,
    convert: Callable[[Reader, Sequence[Record]], T],
    text: Collection[str],
    *,
    newest_first: bool = False,
    size: int = PAGE,
) -> Iterator[T]:
    """What `convert` makes of each page of records. No snapshot is open while the caller has a page."""
    for part in _parts(read, search, text, newest_first, size):
        with read() as db:
            records = db.records(part, text)
            page = convert(db, [records[position] for position in part if position in records])
        yield page


def last(read: Reading, search: Search, count: int) -> Search:
    """The same search, for only its last so many events. It loads none of them."""
    found = chain.from_iterable(_positions(read, search, newest_first=True, size=min(max(count, 1), PAGE)))
    return search._replace(after=min(islice(found, most(count)), default=search.until + 1) - 1)


def without_text(db: Reader, search: Search) -> Iterator[Sequence[Record]]:
    """The pages of one snapshot, with none of the users' text."""
    return pages(lambda: nullcontext(db), search, lambda _, records: records, log.NO_TEXT)


def most(limit: int | None) -> int | None:
    """A caller's limit, as one that `islice` takes."""
    if limit is not None and limit < 0:
        raise Invalid("a limit cannot be negative")
    return limit and min(limit, 2**62)


def _parts(
    read: Reading, search: Search, text: Collection[str], newest_first: bool, size: int
) -> Iterator[Sequence[int]]:
    for found in _positions(read, search, newest_first, size):
        with read() as db:
            parts = log.by_weight(db.sql, found, found if text else ())
        yield from (batch for part in parts for batch in batches(part, size))


def _positions(read: Reading, search: Search, newest_first: bool = False, size: int = PAGE) -> Iterator[list[int]]:
    if search.actor is not None or (search.subject and search.topics):
        size = PAGE  # most of a window may not match
    while search.after < search.until:
        with read() as db:
            if search.subject:
                rows, edge = _window(db.sql, search, search.subject, newest_first, size)
            else:
                rows = _first(db.sql, search, newest_first, size)
                edge = rows[-1][0] if len(rows) == size else None
        wanted = (row[0] for row in rows if search.actor is None or orjson.loads(row[1])["actor"] == search.actor)
        yield sorted(wanted, reverse=newest_first)
        if edge is None:
            return
        search = search._replace(until=edge - 1) if newest_first else search._replace(after=edge)


def version_at(sql: Sql, stream: str, position: int) -> int:
    """How many events a stream had at a position."""
    latest = sql.run("SELECT max(originator_version) FROM events WHERE originator_id = ?", (stream,))[0][0] or 0
    return bisect_right(range(1, latest + 1), position, key=lambda version: _place(sql, stream, version) or 0)


def _subject(db: Reader, filters: Filters) -> Subject | None:
    job, run, session = filters.get("job"), filters.get("run"), filters.get("session")
    if sum(ref is not None for ref in (job, run, session)) > 1:
        raise Invalid("give only one of job, run and session")
    if job is not None:
        return of_job(schedule.find(db, job, removed=True).id)
    if run is not None:
        return Subject(ledger.find(db, run).id, ((DELIVERIES, "work"),))
    return None if session is None else of_session(sessions.find(db, session).id)


def _first(sql: Sql, search: Search, newest_first: bool, size: int) -> Rows:
    order = f"ORDER BY {sql.position} {'DESC' * newest_first} LIMIT {size}"
    if not search.topics or any(topic in ROUTINE for topic in search.topics):
        return _matching(sql, search, sql.position, "TRUE", (), order)
    each = (search._replace(topics=[topic]) for topic in search.topics)
    rows = [row for one in each for row in _matching(sql, one, sql.position, NOTABLE, (), order)]
    return sorted(rows, key=lambda row: row[0], reverse=newest_first)[:size]


def _window(sql: Sql, search: Search, subject: Subject, newest_first: bool, size: int) -> tuple[Rows, int | None]:
    """The subject's events at one end of the search, and the window's far edge if that is not the other end."""
    stream, (after, until) = subject.stream, search[:2]
    version = version_at(sql, stream, until if newest_first else after)
    versions = (version - size + 1, version) if newest_first else (version + 1, version + size)
    edges = [_place(sql, stream, versions[0 if newest_first else 1])]
    for view, column in subject.children:
        nth = f"ORDER BY opened {'DESC' * newest_first} LIMIT 1 OFFSET {size - 1}"
        within = f"SELECT opened FROM {view.name} WHERE {column} = ? AND opened > ? AND opened <= ? {nth}"
        edges += [row[0] for row in sql.run(within, (stream, after, until))]
    edge = (max if newest_first else min)((at for at in edges if at and after < at <= until), default=None)
    if edge is not None:
        after, until = (edge - 1, until) if newest_first else (after, edge)
    search, unindexed = search._replace(after=after, until=until), f"{sql.position} + 0"
    own = "originator_id = ? AND originator_version BETWEEN ? AND ?"
    rows = [*_matching(sql, search, unindexed, own, (stream, *versions))]
    for view, column in subject.children:
        select = f"SELECT id FROM {view.name} WHERE changed > {after} AND"
        open_then = (
            f"{select} {column} = ? AND opened BETWEEN {after - LONG_SPAN} AND {until} UNION ALL "
            f"{select} changed - opened > {LONG_SPAN} AND opened + {LONG_SPAN} < {after} AND {column} || '' = ?"
        )
        # Not a join: where one stream has most of the log, PostgreSQL takes all to be that long, and scans it.
        for ids in batches([id for (id,) in sql.run(open_then, (stream, stream))]):
            rows += _matching(sql, search, unindexed, f"originator_id IN ({marks(ids)})", ids)
    return rows, edge


def _matching(sql: Sql, search: Search, place: str, where: str, params: Sequence[object], tail: str = "") -> Rows:
    columns = sql.position if search.actor is None else f"{sql.position}, state"
    where += f" AND topic IN ({marks(search.topics)})" if search.topics else ""
    return sql.run(
        f"SELECT {columns} FROM events WHERE {place} > ? AND {place} <= ? AND {where} {tail}",
        (search.after, search.until, *params, *search.topics),
    )


def _place(sql: Sql, stream: str, version: int) -> int | None:
    statement = f"SELECT {sql.position} FROM events WHERE originator_id = ? AND originator_version = ?"
    return next((position for (position,) in sql.run(statement, (stream, version))), None)
