"""A dataset, whatever format it came from."""

import hashlib
from collections.abc import Iterable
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


@dataclass(frozen=True, eq=False)
class Dataset:
    """`classes[0]` names label 1. `train` and `test` share no image."""

    name: str
    classes: tuple[str, ...]
    all: tuple[Sample, ...] = field(repr=False)
    train: tuple[Sample, ...] = field(repr=False)
    test: tuple[Sample, ...] = field(repr=False)
    synthetic: bool = False

    def split(self, name: str, images: int | None = None) -> tuple[Sample, ...]:
        """Return the first `images` samples of `train`, `test` or `all`."""
        samples = {"train": self.train, "test": self.test, "all": self.all}[name][:images]
        if not samples:
            raise InputError(f"The {name} split of {self.name} has no images. List some in {name}.txt in its folder.")
        return samples


def fingerprint_samples(samples: Iterable[Sample]) -> str:
    """Return a digest of the names, pixels and labels, which stays the same when the dataset is moved."""
    digest = hashlib.sha256()
    for sample in samples:
        for part in (sample.name.encode(), sample.encoded(), sample.objects.xyxy, sample.objects.labels):
            digest.update(hashlib.sha256(bytes(part)).digest())
    return digest.hexdigest()
