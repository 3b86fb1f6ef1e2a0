"""Tables of keys, from a job file or from Python, whose first fault is told in one message."""

import difflib
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from openmm_bridge.errors import InputError

T = TypeVar("T", bound="Table")


class Table(BaseModel):
    """Named values that are checked when given and never change."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if isinstance(table, dict) and cls.model_config["extra"] == "forbid":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in (key for key in table if key not in known):
                close = difflib.get_close_matches(key.lower(), known, 1)
                hint = f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(known)}."
                raise ValueError(f"unknown key {key}. {hint}")
        return table

    def given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key) is not None]

    def only_one(self, *keys: str) -> str:
        if len(given := self.given(*keys)) != 1:
            raise ValueError(f"give exactly one of {', '.join(keys)}.")
        return given[0]


class Options(Table):
    """A table that users also make from Python."""

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise InputError(_complaint(error, options)) from None


def _complaint(error: ValidationError, table: Any) -> str:
    fault, keys = error.errors()[0], []
    # Beyond the keys that the user wrote, pydantic's location goes on to name members of a union.
    for key in map(str, fault["loc"]):
        if isinstance(table, dict):
            keys.append(key)
            table = table.get(key)
    where = ".".join(keys)
    if fault["type"] == "missing":
        return f"{where} is missing."
    if fault["type"] == "value_error":
        return (f"in [{where}], " if where else "") + str(fault["ctx"]["error"])
    if fault["type"] in ("model_type", "dict_type"):
        return f"{where} must be a table of keys, not {table!r}."
    return f"{where} = {table!r}: {fault['msg'].replace('Input', 'it', 1)}."


def validated(kind: type[T], table: dict[str, Any], source: object) -> T:
    """Check the keys and types of a table that came from `source`."""
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        raise InputError(f"{source}: {_complaint(error, table)}") from None
