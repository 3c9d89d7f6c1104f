"""What all tables of settings share."""

import re
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, SecretStr

from hermes_es.domain.machine import Value


def _base_url(text: str) -> str:
    found = re.fullmatch(r"https?://(?:\[[0-9a-fA-F:]+\]|[\w.-]+)(?::([0-9]{1,5}))?(?:/[^\s?#]*)?", text)
    if text and not (found and 0 < int(found[1] or 1) < 65536):
        raise ValueError("it must be an http:// or https:// address with no password, query or fragment")
    return text


def _fits_a_header(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]*", token.get_secret_value()):
        raise ValueError("it may hold only ASCII, with no space or line end")
    return token


BaseUrl = Annotated[str, AfterValidator(_base_url)]
Bearer = Annotated[SecretStr, AfterValidator(_fits_a_header)]
Positive = Annotated[float, Field(gt=0, le=1e9)]
Count = Annotated[int, Field(ge=1)]


class Table(Value):
    model_config = ConfigDict(coerce_numbers_to_str=True)
