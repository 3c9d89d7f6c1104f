"""Importing a Hermes home: once, or again and again while Hermes runs."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError

from hermes_es.adapters.hermes_home import chats, config, cron
from hermes_es.adapters.hermes_home.files import Source, Stamp, is_settled, stamp
from hermes_es.adapters.hermes_home.library import copy_library
from hermes_es.api.connection import Connection
from hermes_es.api.report import Report
from hermes_es.commands import mirror
from hermes_es.domain.delivery import READ_BACK, resolve
from hermes_es.domain.errors import Invalid, Refused, explain
from hermes_es.domain.jobspec import Entry
from hermes_es.domain.machine import derive_id
from hermes_es.domain.mirror import Chat, Execution
from hermes_es.domain.times import SECOND
from hermes_es.settings import load_settings
from hermes_es.store.reader import Reader
from hermes_es.store.store import Ticket
from hermes_es.store.transaction import Command, Transaction

_WATCHED = (
    *("config.yaml", "gateway.json", cron.JOBS, chats.INDEX, chats.COUNTS),
    *(database + suffix for database in (cron.LEDGER, chats.STATE) for suffix in ("", "-wal")),
)
_HEARTBEAT, _TICKING = "cron/ticker_heartbeat", 200 * SECOND
_BATCH = 50
"""Commands to a commit. A running `serve` waits for the write lock no longer than one batch takes."""

Step = tuple[str, str, Command[object]]
"""What is counted if the command appends anything, what it is about, and the command."""


class LeftOut(Report):
    what: str
    why: str


class ImportReport(Report):
    """The counts are of what this pass added or changed."""

    jobs: int = 0
    runs: int = 0
    sessions: int = 0
    files: int = 0
    settings: list[str]
    """The tables added to config.toml."""
    activated_jobs: int = 0
    activated_sessions: int = 0
    closed_runs: int = 0
    held_replies: int = 0
    events: int
    not_carried_over: list[LeftOut]
    warnings: list[str]


class _Memory(BaseModel):
    """What earlier imports of the same folder brought. Losing it loses no history: less is updated, that is all."""

    jobs: set[str] = set()
    files: dict[str, Stamp] = {}


def check_folders(folder: Path, home: Path) -> None:
    if not any((folder / name).exists() for name in _WATCHED):
        raise Invalid(f"{folder} is not a Hermes home: it has no config.yaml, {cron.JOBS} or {chats.STATE}")
    if folder.resolve() == home.resolve():
        raise Invalid(
            f"{folder} is the home of hermes-es too; an import never writes to Hermes's, so use another --home"
        )


class Mirror:
    """Use it in a `with`: it keeps copies of Hermes's databases in a temporary folder."""

    def __init__(self, es: Connection, folder: str | os.PathLike[str]) -> None:
        path = Path(folder).expanduser().resolve()
        check_folders(path, es.wiring.home)
        self._home, self._store, self._settings = es.wiring.home, es.wiring.store, es.wiring.settings
        self._actor = es.actor
        self._source = Source(path, self._settings.limits.jobs_file_bytes)
        self._memory_file = self._home / "imports" / f"{derive_id(os.fsencode(path))}.json"
        self._stamps: list[Stamp] | None = None
        self._level: set[Chat] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    @property
    def is_behind(self) -> bool:
        """Whether Hermes may have written since the last pass. Looking costs a few `stat` calls."""
        return self._stamps != self._look()

    def sync(self, *, activate: bool = False, progress: Callable[[int, int], None] | None = None) -> ImportReport:
        """One pass. Everything is read before anything is written, so a damaged file changes nothing."""
        source, stamps = self._source, self._look()
        source.left_out, settled = [], all(map(is_settled, stamps))
        settings = config.read_config(source)
        executions = cron.read_executions(source, settings.tz)  # before the jobs, so that a new job's run has its job
        jobs = cron.read_job_entries(source, self._settings, settings.tz)
        talk = chats.read_chats(source, self._settings.limits.message_bytes)

        memory, tables = self._recall(), self._add_settings(settings)
        with self._store.read() as db:
            news = [seen for seen in executions if mirror.has_news(db, seen)]
            followed = list(self._followed(db, jobs.entries))
        files = copy_library(source, [entry.spec for entry in followed], self._home, memory.files)
        self._remember(memory)
        changed = [chat for chat in talk.chats if chat not in self._level]
        counts: Counter[str] = Counter()
        self._apply(
            self._following(followed, news, changed), counts, progress, len(followed) + len(news) + len(changed)
        )
        self._apply(self._dropping(jobs, executions, memory), counts)
        self._remember(memory)
        skipped = self._activate(jobs, executions, talk, counts) if activate else []
        refused = {what for what, _ in source.left_out}
        self._level = {chat for chat in talk.chats if f"session {chat.key}" not in refused}
        self._stamps = stamps if settled else None
        left_out = [LeftOut(what=what, why=why) for what, why in dict.fromkeys(source.left_out)]
        warnings = list(self._warnings(followed, activate, tables, skipped))
        rest = {"files": files, "settings": tables, "not_carried_over": left_out, "warnings": warnings}
        return ImportReport.model_validate({"events": 0, **counts, **rest})

    def _followed(self, db: Reader, entries: list[Entry]) -> Iterator[Entry]:
        for entry in entries:
            job = mirror.job_of(db, entry.spec.id)
            if mirror.is_mirrored(job):
                yield entry
            elif mirror.has_diverged(job, entry.spec):
                self._source.leave_out(f"job {entry.spec.id}", "the job of that id here differs, and is not a mirror")

    def _following(self, entries: list[Entry], news: list[Execution], changed: list[Chat]) -> Iterator[Step]:
        for entry in entries:
            yield "jobs", f"job {entry.spec.id}", partial(mirror.follow_job, entry=entry)
        for execution in news:
            seen, output, name = cron.read_output(self._source, execution, self._settings.limits.output_bytes)
            yield "runs", f"run {seen.id}", partial(mirror.follow_run, seen=seen, output=output, job_name=name)
        for chat in changed:
            yield "sessions", f"session {chat.key}", partial(mirror.follow_chat, chat=chat)

    def _dropping(self, jobs: cron.Jobs, executions: list[Execution], memory: _Memory) -> Iterator[Step]:
        """Only a job that is known to have come from this home is missed in it: a store can mirror several."""
        if jobs.listed is None:
            return
        with self._store.read() as db:
            found = {ref: mirror.job_of(db, ref) for ref in jobs.listed | {seen.job for seen in executions}}
        streams = {ref: job.id for ref, job in found.items() if job}
        present = {stream for ref, stream in streams.items() if ref in jobs.listed}
        for stream in sorted((memory.jobs | set(streams.values())) - present):
            yield "jobs", f"job {stream}", partial(mirror.drop_job, stream=stream)
        memory.jobs = present

    def _activate(
        self, jobs: cron.Jobs, executions: list[Execution], talk: chats.Chats, counts: Counter[str]
    ) -> list[str]:
        """Returns the one-shots that it skipped. They show as completed, which could be taken to mean that they ran."""
        waiting = self._unfired_one_shots(entry.spec.id for entry in jobs.entries)
        self._apply(self._activating(jobs, executions, talk), counts)
        return sorted(waiting - self._unfired_one_shots(waiting))

    def _unfired_one_shots(self, refs: Iterable[str]) -> set[str]:
        with self._store.read() as db:
            found = filter(None, (mirror.job_of(db, ref) for ref in refs))
            return {job.ref for job in found if job.schedule.kind == "once" and job.next_at is not None}

    def _activating(self, jobs: cron.Jobs, executions: list[Execution], talk: chats.Chats) -> Iterator[Step]:
        """Runs are closed first, or an open one would make its job's next slot an overlap."""
        known = {seen.id: seen for seen in executions}
        with self._store.read() as db:
            unended = mirror.open_runs(db, (jobs.listed or set()) | {seen.job for seen in executions})
        for id in unended:
            limit = self._settings.limits.output_bytes
            output = cron.read_output(self._source, known[id], limit)[1] if id in known else ""
            yield "closed_runs", f"run {id}", partial(mirror.abandon_run, id=id, output=output)
        for entry in jobs.entries:
            yield "activated_jobs", f"job {entry.spec.id}", partial(mirror.activate_job, ref=entry.spec.id)
        resets, by_key = load_settings(self._home).session_reset, {chat.key: chat for chat in talk.chats}
        for chat in talk.chats:
            policy = resets.policy(chat.address.platform, chat.address.chat_type)
            yield "activated_sessions", f"session {chat.key}", partial(mirror.activate_chat, chat=chat, policy=policy)
        for reply in talk.unsent:
            if reply.key in by_key:
                yield (
                    "held_replies",
                    f"reply {reply.id}",
                    partial(mirror.hold_reply, chat=by_key[reply.key], reply=reply),
                )
            else:
                self._source.leave_out(f"reply {reply.id}", "its session is not among Hermes's")

    def _apply(
        self,
        steps: Iterator[Step],
        counts: Counter[str],
        progress: Callable[[int, int], None] | None = None,
        total: int = 0,
    ) -> None:
        done = 0
        while batch := list(islice(steps, _BATCH)):
            tickets = [Ticket(partial(_events_of, command), self._actor) for _, _, command in batch]
            self._store.execute_all(tickets)
            for (kind, what, _), ticket in zip(batch, tickets, strict=True):
                try:
                    events = ticket.result()
                    counts.update({kind: int(events > 0), "events": events})
                except (Refused, PydanticSerializationError) as error:
                    self._source.leave_out(what, str(error))
                except ValidationError as error:
                    self._source.leave_out(what, explain(error))
            done += len(batch)
            if progress:
                progress(done, total)

    def _add_settings(self, settings: config.Config) -> list[str]:
        if not config.missing_tables(self._source, settings, self._home):
            return []
        with self._store.maintenance():  # the write lock keeps two imports from both appending
            if names := config.missing_tables(self._source, settings, self._home):
                config.append_tables(settings, names, self._home)
        return names

    def _warnings(
        self, entries: Iterable[Entry], activate: bool, tables: list[str], skipped: list[str]
    ) -> Iterator[str]:
        settings = self._settings
        platforms = {
            target.platform
            for entry in entries
            for target in resolve(entry.spec.deliver, entry.spec.origin, settings.delivery.home)
        }
        if silent := sorted(name for name in platforms if name not in READ_BACK and not settings.reaches(name)):
            yield f"Jobs deliver to {', '.join(silent)}, for which no sender is set up here yet."
        if skipped:
            names = ", ".join(skipped)
            yield f"These overdue one-shots will not run: {names}. `hermes-es cron run JOB` runs one now."
        if tables:
            yield "config.toml has new settings. A `serve` that is running takes them up when it restarts."
        beat = stamp(self._source.home / _HEARTBEAT)
        if activate and beat and self._store.clock.now().at - beat[1] // 1000 < _TICKING:
            yield "Hermes's scheduler has ticked in the last 200 s. Make sure it is stopped, or jobs will run twice."

    def _look(self) -> list[Stamp]:
        return [stamp(self._source.home / name) for name in _WATCHED]

    def _recall(self) -> _Memory:
        try:
            return _Memory.model_validate_json(self._memory_file.read_bytes())
        except FileNotFoundError:
            return _Memory()
        except ValidationError:
            raise Invalid(f"{self._memory_file} is damaged; delete it and import again") from None

    def _remember(self, memory: _Memory) -> None:
        if memory != self._recall():
            self._memory_file.parent.mkdir(exist_ok=True)
            part = self._memory_file.with_suffix(f".{os.getpid()}")
            part.write_text(memory.model_dump_json())
            part.replace(self._memory_file)


def _events_of(command: Command[object], tx: Transaction) -> int:
    before = tx.position
    command(tx)
    return tx.position - before
