"""Every error that hermes-es raises on purpose. Each message names its cause."""

from typing import TYPE_CHECKING, TypeVar, cast

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

Model = TypeVar("Model", bound="BaseModel")


class HermesError(Exception):
    """The base of them all."""


class Refused(HermesError):
    """The present state does not allow the command. Nothing was written."""


class NotFound(Refused, LookupError):
    """No job, run, session or message goes by that name."""


class QueueFull(Refused):
    """A session already has as many waiting messages as it may."""


class Invalid(Refused, ValueError):
    """The input is wrong in any state."""


class TooLarge(Invalid):
    """The input is past a limit."""


class StoreError(HermesError):
    """The store could not be read or written. What was acknowledged before is safe."""


def explain(error: "ValidationError") -> str:
    """Name each bad field on one line, without echoing values, which may be secret."""
    problems = []
    for problem in error.errors(include_url=False, include_input=False):
        text = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
        field = ".".join(map(str, problem["loc"]))
        problems.append(f"{field}: {text}" if field else text)
    return "; ".join(problems)


def validated(model: type[Model], fields: object) -> Model:
    try:
        checked: Model = model.__pydantic_validator__.validate_python(fields)
        return checked
    except ValueError as error:  # pydantic's own, unnamed so that this module loads without it
        raise Invalid(explain(cast("ValidationError", error))) from None
