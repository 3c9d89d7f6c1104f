"""The Python API. The command line, the HTTP API and the console all go through these same calls."""

from hermes_es.api.connection import AsyncConnection, Connection, connect, connect_async

__all__ = ["AsyncConnection", "Connection", "connect", "connect_async"]
