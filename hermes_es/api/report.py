"""What the results of all calls share."""

from datetime import datetime
from typing import overload

from pydantic import BaseModel, ConfigDict

from hermes_es.domain.times import SECOND, utc


class Report(BaseModel):
    """Times are in UTC. `position` is that of the first event, and pages a list."""

    model_config = ConfigDict(frozen=True, defer_build=True)


@overload
def when(at: int) -> datetime: ...
@overload
def when(at: int | None) -> datetime | None: ...
def when(at: int | None) -> datetime | None:
    return None if at is None else utc(at)


def seconds(length: int | None) -> float | None:
    return None if length is None else length / SECOND
