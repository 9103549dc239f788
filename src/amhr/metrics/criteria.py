"""What makes an error severe."""

from typing import Self

from pydantic import Field, model_validator

from amhr.stored import Record


class Criteria(Record):
    """A box scoring `threshold` needs a same-class partner that scores `threshold - band` and overlaps it by `iou`."""

    threshold: float = Field(default=0.3, gt=0, le=1)
    band: float = Field(default=0.05, ge=0)
    iou: float = Field(default=0.1, gt=0, le=1)

    @model_validator(mode="after")
    def _band_within_threshold(self) -> Self:
        if self.band > self.threshold:
            raise ValueError(f"band {self.band}: it must not exceed the threshold, {self.threshold}")
        return self

    @property
    def floor(self) -> float:
        """The score below which a box plays no part in a verdict."""
        return self.threshold - self.band


DEFAULT_CRITERIA = Criteria()
EVERY_BOX = Criteria(threshold=1e-6, band=0)
