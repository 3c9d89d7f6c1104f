"""Printing. Users' text never reaches a terminal with its control characters intact."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Any

from hermes_es.domain.times import micros, show_duration, zone

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {
    **dict.fromkeys(("completed", "delivered", "answered"), 32),
    **dict.fromkeys(("failed", "unknown", "error", "expired", "suspended", "lost", "OVERDUE"), 31),
    **dict.fromkeys(("paused", "skipped", "held", "pending", "interrupted"), 33),
}
_CELL_CHARACTERS = 90


def plain(text: str) -> str:
    """The text with its control characters spelled out. Line ends and tabs stay."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, most: int = _CELL_CHARACTERS) -> str:
    line = plain(" ".join(text[: most * 4].split()))
    return line if len(line) <= most else line[: most - 1] + "…"


def say(text: str = "", *, err: bool = False) -> None:
    print(plain(text), file=sys.stderr if err else sys.stdout, flush=True)


def print_json(value: object) -> None:
    from pydantic_core import to_json  # a table does without it

    sys.stdout.flush()
    sys.stdout.buffer.write(to_json(value, indent=2) + b"\n")


def answer(value: object, as_json: bool, text: str) -> None:
    print_json(value) if as_json else say(text)


def local_time(value: datetime | None, tz: str) -> str:
    return value.astimezone(zone(tz)).isoformat(" ")[:19] if value else ""


def duration(seconds: float | None) -> str:
    return "" if seconds is None else show_duration(micros(seconds))


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str, whole: Sequence[str] = ("KEY", "ID")
) -> None:
    """Columns that are empty throughout are left out, and long cells are cut, except in the columns named `whole`."""
    limits = [100_000 if heading in whole else _CELL_CHARACTERS for heading in headings]
    cells = [
        [one_line("" if value is None else str(value), most) for value, most in zip(row, limits, strict=True)]
        for row in rows
    ]
    if not cells:
        say(empty)
        return
    columns = [(heading, *column) for heading, *column in zip(headings, *cells, strict=True) if any(column)]
    widths = [max(map(_width, column)) for column in columns]
    paint = _paint if sys.stdout.isatty() else str
    for row in zip(*columns, strict=True):
        print(
            "  ".join(
                paint(cell) + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
            ).rstrip()
        )


def details(pairs: Iterable[tuple[str, object]]) -> None:
    shown = [(name, str(value)) for name, value in pairs if value not in (None, "", ())]
    width = max(len(name) for name, _ in shown) + 2
    for name, value in shown:
        say(f"{name + ':':{width}}{value}".replace("\n", "\n" + " " * width))


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """A function to call with (done, total). A bar appears on a terminal once the work has taken half a second."""
    began, bar = time.monotonic(), None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and sys.stderr.isatty() and time.monotonic() - began > 0.5:
            from rich.console import Console
            from rich.progress import Progress

            bar = shown.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
            bar.add_task(title)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as shown:
        yield advance


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # rich's own tables take seconds for ten thousand rows

    return cell_len(text)


def _paint(cell: Any) -> str:
    return f"\x1b[{_COLOURS[cell]}m{cell}\x1b[0m" if cell in _COLOURS else cell
