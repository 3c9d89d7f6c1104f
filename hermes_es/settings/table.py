"""What all tables of settings share."""

from typing import Annotated

from pydantic import ConfigDict, Field

from hermes_es.domain.machine import Value

Positive = Annotated[float, Field(gt=0, le=1e9)]
Count = Annotated[int, Field(ge=1)]


class Table(Value):
    model_config = ConfigDict(coerce_numbers_to_str=True)
