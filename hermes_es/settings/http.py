"""Settings of the HTTP API and of Chronos."""

from typing import Annotated

from pydantic import Field

from hermes_es.settings.table import Table


class Http(Table):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8643


class Chronos(Table):
    portal_url: str = ""
