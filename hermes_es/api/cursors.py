"""`es.cursors`: named places in the log, for programs that consume it."""

from hermes_es.api.calls import Calls, Mode, command, query
from hermes_es.history import cursors
from hermes_es.store.reader import Reader
from hermes_es.store.transaction import Transaction


class Cursors(Calls[Mode]):
    """Read `es.events` after `position`, then `move`. Moving a cursor is not an event."""

    @query
    def position(self, db: Reader, name: str) -> int:
        """The last position taken, or 0. It is refused if the log is no longer the one that the cursor was set in."""
        return cursors.position(db, name)

    @command
    def move(self, tx: Transaction, name: str, position: int, *, expected: int | None = None) -> None:
        """With `expected`, it is refused if another consumer has moved the cursor from there."""
        cursors.move(tx, name, position, expected)

    @command
    def remove(self, tx: Transaction, name: str) -> None:
        cursors.remove(tx.sql, name)

    @query
    def list(self, db: Reader) -> dict[str, int]:
        return cursors.positions(db.sql)
