"""`es.history`: asking about the past, and keeping it. Modules load on first use, for a quick start."""

import os
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, BinaryIO, Unpack

from hermes_es.api.calls import Calls, Mode, procedure, query
from hermes_es.api.recovery import unswept
from hermes_es.domain.errors import Invalid, Refused
from hermes_es.history import search
from hermes_es.history.search import Filters
from hermes_es.store.reader import Point, Reader
from hermes_es.store.rebuild import Progress

if TYPE_CHECKING:
    from hermes_es.history.backup import Backup
    from hermes_es.history.diff import Diff, Step
    from hermes_es.history.erasure import Erasure
    from hermes_es.history.export import Export
    from hermes_es.history.stats import JobStats
    from hermes_es.history.whatif import WhatIf
    from hermes_es.history.why import Explanation


class History(Calls[Mode]):
    @query
    def why(self, db: Reader, id: str, *, slot: str | datetime | None = None, at: Point = None) -> "Explanation":
        """Explain a job, session, run, message, turn, delivery or node; or with `slot`, what a job did at that time."""
        from hermes_es.history.why import why

        db = db.at(at)
        found = why(db, id, slot)
        return found.model_copy(update={"answer": " ".join([found.answer, *unswept(db, self._wiring.presence)])})

    @query
    def diff(self, db: Reader, a: Point, b: Point = None, *, limit: int | None = None) -> "Diff":
        """The rows of all views that differ between two points. Without `b`, that is the present."""
        from hermes_es.history.diff import diff

        return diff(db, a, b, limit)

    @query
    def step(self, db: Reader, position: int) -> "Step":
        """One event, and what it alone changed in the views."""
        from hermes_es.history.diff import step

        return step(db, position)

    @query
    def whatif(
        self,
        db: Reader,
        settings: Mapping[str, object] | None = None,
        *,
        rule: str = "silence",
        job: str | None = None,
        session: str | None = None,
        since: str | datetime | None = None,
        limit: int | None = None,
        at: Point = None,
        progress: Progress | None = None,
    ) -> "WhatIf":
        """The verdicts that would differ under `settings`, such as `{"recovery.max_restarts": 5}`, or `rule="age"`."""
        from hermes_es.history.whatif import whatif

        db = db.at(at)
        found = search.resolve(db, job=job, session=session, since=since)
        return whatif(db, found, settings or {}, rule, search.most(limit), progress)

    @query
    def stats(
        self, db: Reader, job: str | None = None, *, since: str | datetime | None = None, at: Point = None
    ) -> list["JobStats"]:
        """Success rate, durations, lateness and tokens for each job."""
        from hermes_es.history.stats import stats

        return stats(db.at(at), job, since)

    @procedure
    def export(
        self,
        out: str | os.PathLike[str] | BinaryIO,
        format: str = "ndjson",
        *,
        table: str = "events",
        text: bool = False,
        cursor: str | None = None,
        progress: Progress | None = None,
        **filters: Unpack[Filters],
    ) -> "Export":
        """Users' text is left out unless `text` is set. With a `cursor`, `out` is a folder that gains what is new."""
        from hermes_es.history import files
        from hermes_es.history.export import Export, Exporter

        exporter = Exporter(self._wiring.store, format, table, text, progress)
        found = self._read(lambda db: search.resolve(db, **filters))
        if not isinstance(out, str | os.PathLike):
            if cursor is not None:
                raise Invalid("an export with a cursor needs a folder")
            return Export(path=None, rows=exporter.write(out, found), position=found.until)
        path = files.destination(out, self._wiring.home)
        if cursor is not None:
            return exporter.write_new(path, cursor, found, self._door.actor)
        with files.replacing(path) as file:
            return Export(path=path, rows=exporter.write(file, found), position=found.until)

    @procedure
    def forget(
        self,
        *,
        session: str | None = None,
        job: str | None = None,
        before: str | datetime | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> "Erasure":
        """Erase the text of a session, of a job, or from before a time. The session or job ends with it."""
        from hermes_es.history import erasure

        wiring = self._wiring
        plan = self._read(lambda db: erasure.plan(db, wiring.home, session, job, before))
        if dry_run:
            return plan.erasure
        return erasure.carry_out(wiring.store, wiring.spool, wiring.home, plan, self._door.actor, progress)

    @procedure
    def backup(
        self, path: str | os.PathLike[str], *, replace: bool = False, progress: Progress | None = None
    ) -> "Backup":
        """Copy the log as it is at one instant. Other processes go on working meanwhile."""
        from hermes_es.history import backup, files

        target = files.destination(path, self._wiring.home)
        if target.exists() and not replace:
            raise Refused(f"{target} is there already; choose another name, or ask to replace it (--replace)")
        return backup.back_up(self._wiring.store.database, self._wiring.home, target, progress)
