"""The ways in that the service itself keeps open."""

from hermes_es.runtime.context import Context


async def listen(context: Context) -> None:
    """Take messages from each configured platform, until cancelled."""
