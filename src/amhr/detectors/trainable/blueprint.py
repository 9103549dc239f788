"""What a model file must say for its model to be built again."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from amhr.stored import Versioned

MIN_SIZE, MAX_SIZE = 64, 4096


class Blueprint(Versioned):
    """`classes[0]` names label 1. `mean` and `std` have a value for each channel of the image."""

    architecture: str
    classes: tuple[str, ...] = Field(min_length=1, max_length=10_000)
    size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)
    mean: tuple[float, ...] = Field(min_length=1, max_length=1000)
    std: tuple[Annotated[float, Field(gt=0)], ...]

    @model_validator(mode="after")
    def _same_channels(self) -> Self:
        if len(self.mean) != len(self.std):
            raise ValueError("mean and std must have the same length")
        return self
