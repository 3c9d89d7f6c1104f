"""The home of a world: its settings and its store."""

import shutil
import sqlite3
import tempfile
import tomllib
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path

from hermes_es.adapters.host import SystemClock
from hermes_es.domain.errors import Invalid, Refused, validated
from hermes_es.home import DATABASE_FILE
from hermes_es.settings import Settings
from hermes_es.store.database import Database
from hermes_es.store.sqlite import SQLite
from hermes_es.store.store import Store
from projections import recovery

PLATFORMS = ("telegram", "discord", "slack")


class _Settings(Settings):
    def reaches(self, platform: str) -> bool:
        return platform in PLATFORMS


class Scratch(SQLite):
    """It does not wait for the disk. A simulated crash ends a process, and never the power."""

    def _open_writer(self) -> sqlite3.Connection:
        writer = super()._open_writer()
        writer.execute("PRAGMA synchronous = OFF")
        return writer


def read_settings(config: str, home: str | Path | None) -> Settings:
    if home and not config and (path := Path(home) / "config.toml").exists():
        config = path.read_text("utf-8-sig")
    try:
        settings = validated(_Settings, {"timezone": "UTC", **tomllib.loads(config)})
    except tomllib.TOMLDecodeError as error:
        raise Invalid(f"cannot read the world's config: {error}") from None
    if settings.store:
        raise Invalid("store: a world keeps its log in SQLite, in its home; `leases=True` acts as a cluster does")
    return settings


def prepare(database: Database, settings: Settings) -> int:
    """Returns the log's position."""
    store = Store(database, settings, SystemClock())
    store.prepare()
    with store.read() as db:
        if recovery.live_nodes(db):
            raise Refused(f"a node has not stopped in {database.name}, and a world would take its work for lost")
        return db.position


def scratch_home(opened: ExitStack) -> Path:
    home = Path(tempfile.mkdtemp(prefix="hermes-es-world-"))
    opened.callback(partial(shutil.rmtree, home))
    (home / DATABASE_FILE).write_bytes(_empty_store())
    return home


@cache
def _empty_store() -> bytes:
    """Making the tables takes longer than most scenarios, so it is done once."""
    with tempfile.TemporaryDirectory() as folder:
        with closing(Scratch(Path(folder) / DATABASE_FILE)) as database:
            prepare(database, Settings.model_construct())
        return database.path.read_bytes()
