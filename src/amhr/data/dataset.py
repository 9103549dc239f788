"""A dataset, whatever format it came from."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import torch

from amhr.data.boxes import Boxes
from amhr.data.images import decode_image
from amhr.errors import InputError


@dataclass(frozen=True, eq=False)
class Sample:
    """One image, as a file or as a file's content, and its labelled objects."""

    name: str
    source: Path | bytes = field(repr=False)
    objects: Boxes = field(repr=False)

    def encoded(self) -> bytes:
        return self.source.read_bytes() if isinstance(self.source, Path) else self.source

    def image(self) -> torch.Tensor:
        """Return float32 RGB in [0, 1], shaped [3, H, W]."""
        return decode_image(self.encoded(), self.source if isinstance(self.source, Path) else self.name)

    def fingerprint(self) -> str:
        """Return a digest of the pixels and labels, which stays the same when the dataset is moved."""
        parts = self.encoded(), self.objects.xyxy.tobytes(), self.objects.labels.tobytes()
        return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


@dataclass(frozen=True, eq=False)
class Dataset:
    """`classes[0]` names label 1. `train` and `test` share no image. `source` is the DATA that opens it again."""

    name: str
    classes: tuple[str, ...]
    all: tuple[Sample, ...] = field(repr=False)
    train: tuple[Sample, ...] = field(repr=False)
    test: tuple[Sample, ...] = field(repr=False)
    synthetic: bool = False
    source: str | None = field(default=None, repr=False)

    def split(self, name: str, images: int | None = None) -> tuple[Sample, ...]:
        """Return the first `images` samples of `train`, `test` or `all`."""
        samples = {"train": self.train, "test": self.test, "all": self.all}[name][:images]
        if not samples:
            raise InputError(f"The {name} split of {self.name} has no images. List some in {name}.txt in its folder.")
        return samples
