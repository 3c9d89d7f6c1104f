"""Checking a store against itself: the chain, the stored text, the transition tables, the rules and the views.

It reads one snapshot, once, and repairs nothing.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from hermes_es.domain.control import TextErased
from hermes_es.domain.errors import Invalid, StoreError
from hermes_es.domain.machine import Record, Value
from hermes_es.history.invariants import Invariants
from hermes_es.history.replay import Replay
from hermes_es.history.search import PAGE
from hermes_es.store import log, schema
from hermes_es.store.database import Database, Rows, Sql
from hermes_es.store.layout import SIGNATURE, TABLES
from hermes_es.store.mapper import GENESIS, chain, digest, to_record
from hermes_es.store.rebuild import Progress
from hermes_es.store.sqlite import SQLite

MOST_FINDINGS = 100
UNREADABLE = (StoreError, UnicodeDecodeError)
"""The second comes from SQLite's driver, when an error quotes bytes of a damaged schema."""
_VANISHED = 1


class Finding(Value):
    position: int | None
    check: str
    """file, chain, text, transition, rule, view or head."""
    problem: str


class Verification(Value):
    ok: bool
    position: int
    """The last event that is sound."""
    head: str
    """`POSITION:HASH`. Note it somewhere else, and give it to a later `verify`."""
    first_bad_position: int | None
    findings: list[Finding]
    erased: int
    """How many events have had their text erased on request."""
    views_checked: bool
    """False for a backup, which has none, and for views that the next command will rebuild anyway."""


class _Stop(Exception):
    """Nothing after this finding can be judged."""


def verify(
    database: Database, head: str | None = None, progress: Progress | None = None, *, views: bool = True
) -> Verification:
    audit = _Audit(_read_head(head))
    try:
        with database.read() as sql:
            audit.run(sql, database.name, views, progress)
            check_file(database, sql)
    except UNREADABLE as error:
        audit.cannot_read(error)
    except _Stop:
        pass  # its finding is recorded
    return audit.result()


def check_file(database: Database, sql: Sql) -> None:
    """SQLite's own check, which sees the damaged index or page that no query here happened to read."""
    if isinstance(database, SQLite) and (fault := sql.run("PRAGMA integrity_check(1)")[0][0]) != "ok":
        raise StoreError(f"{database.name} is damaged: {' '.join(fault.split())}")


def unreadable(error: Exception) -> Verification:
    audit = _Audit(None)
    audit.cannot_read(error)
    return audit.result()


def show_head(position: int, link: bytes) -> str:
    return f"{position}:{link.hex()}"


def stored_pages(sql: Sql) -> Iterator[tuple[Rows, Rows]]:
    """The rows of `events` and of `contents`, exactly as they are stored."""
    place = sql.position
    select = f"SELECT {place}, originator_id, originator_version, topic, state, hash FROM events"
    after = -(2**63)
    while rows := sql.run(f"{select} WHERE {place} > ? ORDER BY {place} LIMIT {PAGE}", (after,)):
        for part in log.by_weight(sql, rows, [row[0] for row in rows]):
            texts = "SELECT position, salt, body FROM contents WHERE position > ? AND position <= ?"
            yield part, sql.run(texts, (after, part[-1][0]))
            after = part[-1][0]


def _read_head(head: str | None) -> tuple[int | None, bytes] | None:
    if head is None:
        return None
    if not (parts := re.fullmatch(r"(?:([0-9]{1,18}):)?([0-9a-f]{64})", head.strip().lower())):
        raise Invalid("head: give it as `verify` printed it: a position, a colon and 64 hex digits")
    return int(parts[1]) if parts[1] else None, bytes.fromhex(parts[2])


class _Audit:
    def __init__(self, noted: tuple[int | None, bytes] | None) -> None:
        self.findings: list[Finding] = []
        self._noted = noted
        """Until the log has passed through it."""
        self._position, self._hash = 0, GENESIS
        self._texts = bytearray(1)
        """For each position, whether its text is gone and no erasure has said so yet."""
        self._erased = 0
        self._with_views = False

    def run(self, sql: Sql, name: str, views: bool, progress: Progress | None) -> None:
        tables = sql.tables()
        if not tables.issuperset(("events", "contents", "meta")):
            raise StoreError(f"{name} is not a hermes-es store, or has lost one of its tables")
        schema.check_versions(name, schema.get_meta(sql, "format"), schema.get_meta(sql, "views"))
        self._with_views = views and schema.get_meta(sql, "views") == SIGNATURE and tables.issuperset(TABLES)
        fold, invariants, total = Replay(self.note, sql, self._with_views), Invariants(), log.head(sql)[0]
        self._check_noted()
        for events, contents in stored_pages(sql):
            fold.expect(self._position, events[-1][0])
            texts = {position: content for position, *content in contents}
            for *stored, link in events:
                self._check_link(link, *stored)
                record = self._check_text(stored, texts.get(stored[0]))
                fold.apply(record)
                for problem in invariants.feed(record):
                    self.note(record.position, "rule", problem)
                self._position, self._hash = record.position, link
                self._check_noted()
            fold.let_go(events)
            if progress:
                progress(self._position, total)
        self._finish(sql)
        fold.finish(self._position)
        for problem in invariants.finish():
            self.note(None, "rule", problem)

    def note(self, position: int | None, check: str, problem: str) -> None:
        self.findings.append(Finding(position=position, check=check, problem=problem))
        if check in ("chain", "transition") or len(self.findings) >= MOST_FINDINGS:
            raise _Stop

    def cannot_read(self, error: Exception) -> None:
        problem = str(error) if isinstance(error, StoreError) else "the file's list of its tables is damaged"
        self.findings.append(Finding(position=None, check="file", problem=problem))

    def result(self) -> Verification:
        # Without its true text, an event leads to other rows than it did, so the views cannot be judged.
        moot = "view" if any(finding.check == "text" for finding in self.findings) else None
        findings = [finding for finding in self.findings if finding.check != moot]
        findings.sort(key=lambda finding: (finding.position is None, finding.position))
        return Verification(
            ok=not findings,
            position=self._position,
            head=show_head(self._position, self._hash),
            first_bad_position=findings[0].position if findings else None,
            findings=findings,
            erased=self._erased,
            views_checked=self._with_views,
        )

    def _check_link(self, link: bytes, position: int, stream: str, version: int, topic: str, state: object) -> None:
        if position != self._position + 1:
            self.note(self._position + 1, "chain", f"the event is missing: the log goes on at position {position}")
        if not isinstance(state, bytes) or chain(self._hash, position, stream, version, topic, state) != link:
            self.note(position, "chain", "the event does not match its hash: it was changed after it was written")

    def _check_noted(self) -> None:
        if self._noted and self._noted[1] == self._hash and self._noted[0] in (None, self._position):
            self._noted = None
        elif self._noted and self._noted[0] == self._position:
            self._noted = None
            self.note(self._position, "head", "its hash is not the noted one: the log was rewritten here or earlier")

    def _check_text(self, stored: Sequence[Any], content: Sequence[Any] | None) -> Record:
        position, stream, version, topic, state = stored
        salt, body = content or (None, None)
        sound = isinstance(salt, bytes) and isinstance(body, bytes) and b'"digest":"%b"' % digest(salt, body) in state
        try:
            record = to_record(position, stream, version, topic, state, body if sound else None)
        except StoreError as error:
            self.note(position, "chain", str(error))
        self._texts.append(_VANISHED if not content and "digest" in orjson.loads(state) else 0)
        if content and not sound:
            self.note(position, "text", "its text was changed after it was written")
        if isinstance(record.event, TextErased):
            self._erased += len(record.event.positions)
            for position in record.event.positions:
                if 0 < position < record.position and self._texts[position] == _VANISHED:
                    self._texts[position] = 0
                else:
                    self.note(position, "text", f"its text is stored, though event {record.position} erased it")
        return record

    def _finish(self, sql: Sql) -> None:
        if self._noted and self._noted[0] is not None:
            problem = f"the log was shortened: it ends at {self._position}, and the noted head is at {self._noted[0]}"
            self.note(self._position + 1, "head", problem)
        elif self._noted:
            self.note(None, "head", "no event has the noted hash: the log was shortened or rewritten")
        position = 0
        while (position := self._texts.find(_VANISHED, position + 1)) > 0:
            self.note(position, "text", "its text is gone, and no erasure accounts for that")
        for (position,) in sql.run("SELECT position FROM contents WHERE position > ? LIMIT 1", (self._position,)):
            self.note(self._position + 1, "text", f"event {position} has text, but is not in the log")
