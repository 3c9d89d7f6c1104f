"""What systemd offers a service: a socket that is already listening, and a line on which to say that it is well."""

import asyncio
import logging
import os
import socket

from hermes_es.runtime.service import Service

_FIRST_SOCKET = 3
_STARTING_SECONDS = 0.02
logger = logging.getLogger("hermes_es")


def passed_socket() -> socket.socket | None:
    """The socket of socket activation. The original stays open, for the life after a SIGUSR1."""
    if os.environ.get("LISTEN_PID") == str(os.getpid()) and os.environ.get("LISTEN_FDS", "0") != "0":
        return socket.socket(fileno=os.dup(_FIRST_SOCKET))
    return None


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
                line.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
        except OSError as error:
            logger.warning("cannot tell systemd %s: %s", state, error)


async def report(service: Service) -> None:
    """Say when it is ready, and then feed the watchdog for as long as the scheduler really ticks, or drains."""
    while not service.is_ready:
        await asyncio.sleep(_STARTING_SECONDS)
    notify("READY=1")
    while period := int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6:
        if service.is_ready or service.is_draining:  # a drain has a deadline of its own
            notify("WATCHDOG=1")
        await asyncio.sleep(period / 3)
