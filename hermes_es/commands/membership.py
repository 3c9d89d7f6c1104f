"""Being a node. A process becomes one in the first command in which it takes work."""

from hermes_es.domain.node import LIVE, NodeStarted, Role
from hermes_es.ports import Presence
from hermes_es.store.transaction import Transaction
from projections.recovery import NODES


class Membership:
    def __init__(self, presence: Presence, role: Role) -> None:
        self.id: str | None = None
        self.role = role
        self._presence = presence
        self._started: NodeStarted | None = None

    def ensure(self, tx: Transaction) -> str:
        """This process's node. If that was given up for lost, a new life begins, which owns none of the old work."""
        node = tx.get(NODES, self.id) if self.id else None
        if node and node.status in LIVE:
            return node.id
        if node or self.id is None or self._started is None:
            self.leave()
            id = tx.token(6)
            process, host = self._presence.join(id)
            self.id, self._started = id, NodeStarted(role=self.role, process=process, host=host)
        return tx.append(NODES, self.id, self._started).id

    def leave(self) -> None:
        if self.id:
            self._presence.leave(self.id)
            self.id = None

    def release(self) -> None:
        """Stop being alive without a clean stop. The next sweep does the rest."""
        if self.id:
            self._presence.release(self.id)
            self.id = None
