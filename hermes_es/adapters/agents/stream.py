"""Reading a chat completion, which counts as a success only if it says that it is whole."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from hermes_es.domain.capture import Capture
from hermes_es.domain.errors import TooLarge
from hermes_es.domain.run import Outcome
from hermes_es.ports import Activity

_BAD_ENDS = {
    "error": "the agent reported a failure",
    "length": "the reply was cut off at the model's token limit",
    "content_filter": "the reply was withheld by a content filter",
    "tool_calls": "the model asked for a tool, and none was offered",
}


async def events(chunks: AsyncIterator[bytes], limit: int) -> AsyncGenerator[tuple[bytes, bytes], None]:
    """The name and data of each server-sent event. httpx's own lines also end at U+2028, which JSON may hold."""
    line, data, name = bytearray(), bytearray(), b""
    async for chunk in chunks:
        for piece in chunk.splitlines(keepends=True):
            line += piece
            if len(line) + len(data) > limit:
                raise TooLarge(f"the agent sent an event of over {limit} bytes (limits.output_bytes)")
            if line.endswith(b"\n"):
                field, _, value = bytes(line).strip().partition(b":")
                if field == b"data":
                    data += value + b"\n"
                elif field == b"event":
                    name = value.strip()
                elif not line.strip():
                    if data.strip():
                        yield name, bytes(data).strip()
                    data, name = bytearray(), b""
                line.clear()


class Completion:
    """What has arrived so far. Text, reasoning and tool events are activity; comments and empty chunks are not."""

    def __init__(self, activity: Activity, limit: int) -> None:
        self.ended = self.closed = False
        """Whether it has given a reason for ending, and whether it has said that nothing more follows."""
        self.tools: set[str] = set()
        """The calls that are open."""
        self._activity, self._limit = activity, limit
        self._text = Capture(limit)
        self._after_tool = False
        self._usage: dict[str, Any] = {}
        self._error = ""

    def add(self, name: bytes, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = self.closed = True
        elif name == b"hermes.tool.progress":
            self._tool(json.loads(data))
        elif name == b"error":
            self._fail("error", data.decode(errors="replace"))
        elif name in (b"", b"message"):
            self._chunk(json.loads(data))

    def outcome(self) -> Outcome:
        text, reason, error = self._text.text().strip(), None, ""
        if self._error:
            reason, error = "agent_error", self._error
        elif not self.ended:
            reason, error = "cut_short", "the agent's answer broke off before its end"
        elif not text:
            reason, error = "empty_reply", "the agent gave an empty reply"
        return Outcome(
            output=text,
            reason=reason,
            error=error,
            input_tokens=self._usage.get("prompt_tokens"),
            output_tokens=self._usage.get("completion_tokens"),
        )

    def _tool(self, event: dict[str, Any]) -> None:
        (self.tools.add if event["status"] == "running" else self.tools.discard)(event["toolCallId"])
        self._after_tool = True
        self._activity.touch()

    def _chunk(self, chunk: dict[str, Any]) -> None:
        self._usage = chunk.get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        delta = choice.get("delta") or choice.get("message") or {}
        if any(value for key, value in delta.items() if key != "role"):
            self._activity.touch()
        if text := delta.get("content") or delta.get("refusal"):
            self._say(text.encode(errors="replace"))
        finish, hermes = choice.get("finish_reason"), chunk.get("hermes") or {}
        self.ended |= bool(finish)
        error = chunk.get("error") or hermes.get("error")
        if error or finish in _BAD_ENDS or hermes.get("failed"):
            self._fail(finish, error.get("message", error) if isinstance(error, dict) else error)

    def _say(self, text: bytes) -> None:
        """What was said before a tool call ("Let me look") is partial output, and not part of the reply."""
        if self._after_tool and text.strip():
            self._text, self._after_tool = Capture(self._limit), False
        self._text.add(text)
        self._activity.write("stdout", text)

    def _fail(self, finish: str | None, detail: object) -> None:
        self._error = self._error or f"{_BAD_ENDS.get(finish or '', _BAD_ENDS['error'])}\n{detail or ''}".strip()
        self.closed = True
