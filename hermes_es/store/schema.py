"""The tables that are not views, and the versions that a store is marked with."""

from hermes_es.domain.errors import StoreError
from hermes_es.store.database import Database, Sql
from hermes_es.store.mapper import FORMAT
from projections import VERSION

ROUTINE = (
    "job.fired",
    "run.claimed",
    "run.started",
    "run.progressed",
    "run.completed",
    "message.accepted",
    "turn.started",
    "turn.spawned",
    "turn.completed",
    "delivery.queued",
    "delivery.attempted",
    "delivery.sent",
)
NOTABLE = f"topic NOT IN {ROUTINE}"
"""The events that people search for by type. They have an index, which so costs the routine ones nothing."""


def create(database: Database, sql: Sql) -> None:
    tables = sql.tables()
    if "meta" in tables:
        return
    if "events" in tables:
        raise StoreError(f"{database.name} is not a hermes-es store: it has a table `events` and none called `meta`")
    database.create_log(sql)
    sql.run(f"CREATE INDEX events_notable ON events (topic, {sql.position}) WHERE {NOTABLE}")
    sql.run("CREATE TABLE contents (position BIGINT PRIMARY KEY, salt BYTEA NOT NULL, body BYTEA NOT NULL)")
    sql.run("CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL)")
    put_meta(sql, "format", str(FORMAT))


def get_meta(sql: Sql, key: str) -> str | None:
    """`meta` holds the versions, and the small things that live outside the log."""
    return next((value for (value,) in sql.run("SELECT value FROM meta WHERE key = ?", (key,))), None)


def put_meta(sql: Sql, key: str, value: str | None) -> None:
    sql.run("DELETE FROM meta WHERE key = ?", (key,))
    if value is not None:
        sql.run("INSERT INTO meta VALUES (?, ?)", (key, value))


def check_versions(name: str, stored_format: str | None, views: str | None) -> None:
    """Stop before touching a store that a newer hermes-es has written to."""
    views_version = (views or "0").partition(".")[0]
    if not (stored_format and stored_format.isdecimal() and views_version.isdecimal()):
        raise StoreError(f"{name} is damaged, or is not a hermes-es store: it has no format version")
    for what, found, known in (("format", stored_format, FORMAT), ("views", views_version, VERSION)):
        if int(found) > known:
            raise StoreError(
                f"{name} was written by a newer hermes-es ({what} version {found}; this one knows {known}). "
                "Upgrade hermes-es; the store was not touched"
            )
