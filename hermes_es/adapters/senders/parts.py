"""Cutting a text into the parts that a platform takes."""

from collections.abc import Callable

from hermes_es.domain.notices import DUPLICATE


def split(text: str, limit: int, size: Callable[[str], int]) -> list[str]:
    """Parts that fit `limit` even under the duplicate mark. `size` counts as the platform does: 1 or 2 a character.

    A part ends at a line end if it can, else at a space. Blank parts are left out, because platforms refuse them.
    """
    room, parts, start = limit - size(DUPLICATE + "\n"), [], 0
    while start < len(text):
        part = text[start : start + room]
        while (excess := size(part) - room) > 0:
            part = part[: -max(excess // 2, 1)]
        if start + len(part) < len(text):
            half = len(part) // 2
            part = part[: part.rfind("\n", half) + 1 or part.rfind(" ", half) + 1 or None]
        start += len(part)
        if part.strip():
            parts.append(part)
    return parts
