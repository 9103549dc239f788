"""Validated records: the settings that users type and the JSON that they keep."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from amhr.errors import InputError

FORMAT = 1


class Record(BaseModel):
    """A frozen value whose validation errors read as one message."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, **fields: Any) -> Self:
        try:
            return cls(**fields)
        except ValidationError as error:
            raise InputError(f"Invalid {_first_problem(error)}.") from None

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """Take the fields from a larger set of values, such as a function's arguments."""
        return cls.checked(**{name: values[name] for name in cls.model_fields if name in values})

    @classmethod
    def parse(cls, text: str, place: object) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise InputError(f"{place} is not a valid {error.title.lower()}: {_first_problem(error)}.") from None

    def to_json(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


class Versioned(Record):
    """A record that is a file of its own."""

    format: int = FORMAT

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: int) -> int:
        if value != FORMAT:
            raise ValueError(f"this amhr reads format {FORMAT}; upgrade amhr to open it")
        return value


def _first_problem(error: ValidationError) -> str:
    # A newer file may differ in any field, so its format is the cause to name.
    problem = min(error.errors(), key=lambda each: each["loc"] != ("format",))
    cause = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return cause
    given = "" if isinstance(problem["input"], dict) else f" {problem['input']!r:.60}"
    return f"{'.'.join(map(str, problem['loc']))}{given}: {cause[0].lower()}{cause[1:]}"
