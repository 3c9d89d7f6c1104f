"""Asking about many values in a few statements."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def batches(values: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def marks(values: Collection[object], each: str = "?") -> str:
    """The placeholders for them in SQL."""
    return ",".join([each] * len(values))
