"""The settings of `train`. Nothing here imports torch."""

from typing import Literal

from pydantic import Field

from amhr.detectors.trainable.blueprint import MAX_SIZE, MIN_SIZE
from amhr.stored import Record

EPOCHS = 20
MAX_BATCH = 256


class TrainSettings(Record):
    """A backbone's file is known by its weights, in the model's fingerprint, so it may move."""

    architecture: str
    epochs: float | None = Field(gt=0, le=100_000)
    minutes: float | None = Field(gt=0, le=100_000)
    backbone: Literal["imagenet", "random", "file"]
    size: int | None = Field(ge=MIN_SIZE, le=MAX_SIZE)
    batch: int | None = Field(ge=2, le=MAX_BATCH)
    learning_rate: float | None = Field(gt=0, le=1)
    device: str = Field(pattern=r"^(cpu|cuda(:\d{1,2})?)$")
    mixed_precision: bool | None
    seed: int = Field(ge=0, lt=2**63)

    def batch_for(self, size: int) -> int:
        """A CPU gets further on many small steps, but batch norms need more than two small images."""
        return self.batch or (8 if self.device != "cpu" else 2 if size >= 384 else 4)

    def share(self, epochs: float, seconds: float) -> float:
        """Return how much of the nearer limit has been used."""
        by_time = seconds / (60 * self.minutes) if self.minutes else 0.0
        return by_time if self.minutes and not self.epochs else max(by_time, epochs / (self.epochs or EPOCHS))
