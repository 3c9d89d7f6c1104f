"""Output up to a limit. Past it, the head and the tail are kept and the gap is named."""

from typing import Any

from hermes_es.domain.errors import validated
from hermes_es.domain.run import Outcome

_ERROR_BYTES = 65536


class Capture:
    def __init__(self, limit: int) -> None:
        self.size = 0
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    def text(self) -> str:
        gap = self.size - len(self._head) - len(self._tail)
        note = f"\n[... {gap} bytes left out (limits.output_bytes) ...]\n".encode() if gap else b""
        return (self._head + note + self._tail).decode(errors="replace")


def _clip(text: Any, limit: int) -> Any:
    """Text that was not captured bit by bit gets the same limit, and loses what UTF-8 cannot hold."""
    if not isinstance(text, str) or (len(text) <= limit and text.isascii()):
        return text
    data = text.encode(errors="replace")
    if len(data) <= limit + 100:  # what a capture gave is just over the limit
        return data.decode()
    capture = Capture(limit)
    capture.add(data)
    return capture.text()


def outcome_within(limit: int, output: str = "", error: str = "", stderr: str = "", **fields: Any) -> Outcome:
    texts = {"output": _clip(output, limit), "stderr": _clip(stderr, limit), "error": _clip(error, _ERROR_BYTES)}
    return validated(Outcome, fields | texts)
