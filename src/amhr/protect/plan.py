"""What to protect, as plain data."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator

from amhr.data.text import read_text
from amhr.errors import InputError
from amhr.stored import Record, Versioned


class Protection(Record):
    """`tmr` lists the kernels (output channels) that are computed three times and voted on."""

    tmr: list[Annotated[int, Field(ge=0, strict=True)]]

    @field_validator("tmr")
    @classmethod
    def _in_order(cls, kernels: list[int]) -> list[int]:
        return sorted(set(kernels))


class Plan(Versioned):
    """`layers` maps a module path to its protection."""

    layers: dict[str, Protection]

    @classmethod
    def read(cls, path: str | Path) -> Self:
        return cls.parse(read_text(Path(path)), path)

    @classmethod
    def of(cls, given: object) -> Self:
        """Take a plan, its file or its parsed JSON."""
        if isinstance(given, str | Path):
            return cls.read(given)
        if not isinstance(given, cls | dict):
            raise InputError(f"Expected a plan or the path of a plan.json, and got {type(given).__name__}.")
        return cls.checked(**given) if isinstance(given, dict) else given
