"""A session's earlier turns, for an agent that does not have them."""

import asyncio
from itertools import accumulate

from hermes_es.ports import Request


async def earlier_turns(request: Request, characters: int) -> list[tuple[str, str]]:
    """The latest whole turns that fit, oldest first."""
    turns = list(await asyncio.to_thread(request.history))
    sizes = accumulate(len(asked) + len(reply) for asked, reply in reversed(turns))
    return turns[sum(size > characters for size in sizes) :]
