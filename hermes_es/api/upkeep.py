"""What has to work when a home's store cannot be opened in the usual way."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

from hermes_es.adapters.host import SystemClock
from hermes_es.adapters.presence import LocalPresence
from hermes_es.api.report import Report
from hermes_es.api.wiring import Home, Wiring, open_database, open_home
from hermes_es.domain.errors import Refused, StoreError
from hermes_es.domain.node import Node
from hermes_es.domain.times import utc
from hermes_es.history import backup, files, verify
from hermes_es.history.verify import Verification
from hermes_es.home import DATABASE_FILE, MARKER_FILE, find_home
from hermes_es.ports import Clock
from hermes_es.settings import load_settings
from hermes_es.store.rebuild import Progress
from projections import recovery


class Restored(Report):
    position: int
    """The backup's last position. The restore's own events follow it."""
    replaced: Path | None
    """Where the store that was replaced is kept."""
    skipped_slots: int = 0
    unknown_runs: int = 0
    unanswered_messages: int = 0
    held_deliveries: int = 0


def verify_home(given: Home = None, head: str | None = None, progress: Progress | None = None) -> Verification:
    """As `es.events.verify`, but it repairs nothing first, and a store that does not open is a finding."""
    home = find_home(given)
    settings = load_settings(home)
    if not (settings.store or (home / DATABASE_FILE).exists() or (home / MARKER_FILE).exists()):
        return verify.unreadable(StoreError(f"there is no store in {home}"))
    try:
        database, _ = open_database(home, settings)
    except StoreError as error:
        return verify.unreadable(error)
    with closing(database):
        return verify.verify(database, head, progress)


def restore(
    path: str | os.PathLike[str],
    home: Home = None,
    *,
    replace: bool = False,
    actor: str = "python",
    progress: Progress | None = None,
    clock: Clock | None = None,
) -> Restored:
    """Put a backup back, into whichever database the home's settings name. A store with events needs `replace`."""
    home, clock = find_home(home), clock or SystemClock()
    settings, database_file = load_settings(home), home / DATABASE_FILE
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    aside = home / f"replaced-{utc(clock.now().at):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}.db"
    with ExitStack() as stack:
        staged = stack.enter_context(backup.verified_copy(files.destination(path, home), home, progress))
        wiring = open_home(home, progress, clock) if settings.store else _open_if_sound(home, progress, clock)
        if wiring:
            stack.callback(wiring.store.close)
        position = _check_idle(home, wiring)
        if not replace and (position if wiring else database_file.exists() and database_file.stat().st_size):
            held = f"a store with {position} events" if wiring else "a damaged store"
            raise Refused(f"{home} has {held}. Ask to replace it (--replace), and a copy of it is kept in the home")
        restored_to, counts = backup.make_present(staged, settings, clock, actor, progress)
        if wiring:
            database = wiring.store.database
            replaced = backup.back_up(database, home, aside, progress, check=False).path if position else None
            backup.install(staged, wiring.store, position, progress)
        else:
            replaced = backup.swap_files(staged, database_file, aside)
            (home / MARKER_FILE).touch()
    return Restored(position=restored_to, replaced=replaced, **counts)


def _open_if_sound(home: Path, progress: Progress | None, clock: Clock) -> Wiring | None:
    """None for a SQLite store that is missing or damaged, whose file has to be swapped."""
    if not (home / DATABASE_FILE).exists():
        return None
    with ExitStack() as stack:
        try:
            wiring = open_home(home, progress, clock)
            stack.callback(wiring.store.close)
            with wiring.store.read() as db:
                verify.check_file(wiring.store.database, db.sql)
        except verify.UNREADABLE:
            return None
        stack.pop_all()
    return wiring


def _check_idle(home: Path, wiring: Wiring | None) -> int:
    """Refuse while any node may be alive. Returns the store's last position, or 0 if it cannot be read."""
    position, presence = 0, LocalPresence(home / "nodes")
    alive = [path.name for path in home.glob("nodes/*") if presence.probe(Node(path.name)).owner == "alive"]
    if wiring:
        with wiring.store.read() as db:
            position = db.position
            alive += [node.id for node in recovery.live_nodes(db) if not wiring.presence.probe(node).gone]
    if alive:
        raise Refused(f"node {alive[0]} is up on this store; stop `serve` and every worker before a restore")
    return position
