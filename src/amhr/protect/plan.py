"""What to protect, as plain data."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from amhr.data.text import read_text
from amhr.errors import InputError
from amhr.stored import Record, Versioned


class Ranges(Record):
    """For each channel, the values that a guard lets pass, and the one that it puts in place of any other."""

    low: list[float]
    high: list[float]
    typical: list[float]

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not len(self.low) == len(self.high) == len(self.typical):
            raise ValueError("low, high and typical need one value each for every channel")
        if not all(low <= mid <= high for low, mid, high in zip(self.low, self.typical, self.high, strict=True)):
            raise ValueError("each channel needs low ≤ typical ≤ high")
        return self


class Protection(Record):
    """`tmr` lists the kernels (output channels) that are computed three times and voted on."""

    tmr: list[Annotated[int, Field(ge=0, strict=True)]] = Field(default_factory=list)
    input_guard: Ranges | None = Field(default=None, repr=False)
    output_guard: Ranges | None = Field(default=None, repr=False)

    @field_validator("tmr")
    @classmethod
    def _in_order(cls, kernels: list[int]) -> list[int]:
        return sorted(set(kernels))


class Plan(Versioned):
    """`layers` maps a module path to its protection. `check_words` cover every weight of the model."""

    layers: dict[str, Protection]
    check_words: bool = False

    @property
    def has_guards(self) -> bool:
        return any(each.input_guard or each.output_guard for each in self.layers.values())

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
