"""Signs of life on one host: each node holds a lock on a file of its own for as long as it lives."""

import fcntl
import os
import time
from pathlib import Path

from hermes_es.adapters import host
from hermes_es.domain.errors import StoreError
from hermes_es.domain.liveness import Evidence, Process
from hermes_es.domain.node import Node


class LocalPresence:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, int] = {}

    def join(self, node: str) -> tuple[Process, str]:
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._held[node] = os.open(self._folder / node, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._held[node], fcntl.LOCK_EX)
            self.beat(node, None)
        except OSError as error:
            self.leave(node)
            raise StoreError(f"cannot write to {self._folder}: {error.strerror}; no work was taken") from error
        return host.identify(os.getpid()), os.uname().nodename

    def beat(self, node: str, ticked_at: int | None) -> None:
        if node in self._held:
            os.pwrite(self._held[node], b"%20d %20d" % (time.time_ns() // 1000, ticked_at or 0), 0)

    def probe(self, node: Node) -> Evidence:
        locked, last_seen_at, ticked_at = self._look(node.id)
        times = {"last_seen_at": last_seen_at, "ticked_at": ticked_at}
        if proof := _proof_of_death(node.process, locked):
            return Evidence(owner="dead", proof=proof, **times)
        if locked:
            return Evidence(owner="alive", proof="it holds its lock", **times)
        return Evidence(owner="cannot_tell", proof="its lock file cannot be read", **times)

    def leave(self, node: str) -> None:
        (self._folder / node).unlink(missing_ok=True)
        self.release(node)

    def release(self, node: str) -> None:
        if node in self._held:
            os.close(self._held.pop(node))

    def _look(self, node: str) -> tuple[bool | None, int | None, int | None]:
        try:
            with (self._folder / node).open("rb") as file:
                last_seen_at, ticked_at, *_ = [int(word) or None for word in file.read().split() if word.isdigit()] + [
                    None
                ] * 2
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True, last_seen_at, ticked_at
                return False, last_seen_at, ticked_at
        except OSError:
            return None, None, None


def _proof_of_death(process: Process | None, locked: bool | None) -> str | None:
    if process and host.is_local(process):
        if not host.exists(process.pid):
            return f"pid {process.pid} is gone"
        if host.is_replaced(process):
            return f"pid {process.pid} belongs to another process now"
    if locked is False:
        return "the lock that it held for life is free"
    if process and not locked and process.boot != host.boot_id():
        return "it ran before this host last started"
    return None
