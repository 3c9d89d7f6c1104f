"""The one place where a home's store and ports are put together.

Parts that only workers need are imported on first use, so that a command that only reads starts quickly.
"""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_es.adapters.host import SystemClock
from hermes_es.adapters.library import Library
from hermes_es.adapters.presence import LocalPresence
from hermes_es.adapters.spool import Spool
from hermes_es.commands.membership import Membership
from hermes_es.domain.errors import Invalid, StoreError
from hermes_es.domain.node import Role
from hermes_es.home import DATABASE_FILE, MARKER_FILE, find_home
from hermes_es.ports import Agent, Clock, Presence, Processes, Sender
from hermes_es.settings import Settings, load_settings
from hermes_es.store.database import Database
from hermes_es.store.rebuild import Progress
from hermes_es.store.sqlite import SQLite
from hermes_es.store.store import Store

if TYPE_CHECKING:
    from hermes_es.runtime.context import Context
    from hermes_es.store.feed import Feed

Home = str | os.PathLike[str] | None


class Wiring:
    """Assign to `processes`, `agent` or `senders` to replace the configured ones."""

    def __init__(self, home: Path, store: Store, presence: Presence) -> None:
        self.home = home
        self.store = store
        self.settings = store.settings
        self.presence = presence
        self.spool = Spool(home / "spool")
        self.node = Membership(presence, "library")
        """The node as which the API's own calls take work."""
        self.swept_at: int | None = None

    @cached_property
    def processes(self) -> Processes:
        from hermes_es.adapters.environment import child_environment
        from hermes_es.adapters.processes import LocalProcesses

        return LocalProcesses(child_environment(os.environ, self.settings, self.home))

    @cached_property
    def agent(self) -> Agent:
        from hermes_es.adapters.agents import configured_agent

        return configured_agent(self.settings)

    @cached_property
    def senders(self) -> Mapping[str, Sender]:
        from hermes_es.adapters.senders import configured_senders

        return configured_senders(self.settings)

    def context(self, feed: "Feed", role: Role) -> "Context":
        """What a new node's runtime needs."""
        from hermes_es.runtime.context import Context

        node = Membership(self.presence, role)
        return Context(
            feed, node, self.presence, self.processes, self.agent, self.senders, self.spool, Library(self.home)
        )


def open_home(given: Home = None, progress: Progress | None = None, clock: Clock | None = None) -> Wiring:
    home = find_home(given)
    settings = load_settings(home)
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        database, presence = open_database(home, settings)
        store = Store(database, settings, clock or SystemClock())
        try:
            store.prepare(progress)
            if not settings.store and not (home / MARKER_FILE).exists():
                (home / MARKER_FILE).touch()
        except BaseException:
            store.close()
            raise
    except OSError as error:
        raise StoreError(f"cannot use the home {home}: {error}") from error
    if settings.chronos.arms_timers:
        from hermes_es.runtime.asleep import Armer

        store.listeners.append(Armer(store, presence))
    return Wiring(home, store, presence)


def open_database(home: Path, settings: Settings) -> tuple[Database, Presence]:
    if settings.store:
        return _open_postgres(settings.store.get_secret_value(), home, settings)
    path = home / DATABASE_FILE
    if (home / MARKER_FILE).exists() and not (path.exists() and path.stat().st_size):
        raise StoreError(
            f"{path} is missing or empty, but this home has had a store. Bring it back with `hermes-es restore FILE`, "
            f"or delete {home / MARKER_FILE} to start with no jobs and no history"
        )
    return SQLite(path, settings.limits.lock_seconds), LocalPresence(home / "nodes")


def _open_postgres(url: str, home: Path, settings: Settings) -> tuple[Database, Presence]:
    if not url.startswith(("postgresql://", "postgres://")):
        raise Invalid("bad setting: store: it must be a postgresql:// URL; leave it out to use SQLite in the home")
    try:
        from hermes_es.adapters.leases import Leases
        from hermes_es.store.postgres import Postgres
    except ImportError as error:
        raise StoreError(f"PostgreSQL needs hermes-es installed with its `postgres` extra ({error})") from error
    lease_seconds, holder = settings.cluster.lease_seconds, f"hermes-es {os.getpid()} on {os.uname().nodename}"
    database = Postgres(url, settings.limits.lock_seconds, lease_seconds, holder)
    return database, Leases(database, LocalPresence(home / "nodes"), lease_seconds)
