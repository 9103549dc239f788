"""A dataset, whatever format it came from."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal, Self

import torch

from amhr.data.boxes import NO_BOXES, NONE_IGNORED, Boxes, Ignored
from amhr.data.channels import as_channels, is_mask, require_channels
from amhr.data.header import Header
from amhr.data.images import Encoded, read_header, read_pixels
from amhr.data.scene_store import SceneStore, digest_of
from amhr.errors import InputError
from amhr.stored import Record

Numbering = Literal["ordered", "unordered", "unnamed", "settled"]
"""What the labels say: names in an order, names alone, numbers alone, or already the model's classes."""


@dataclass(frozen=True)
class Tile:
    """A part of a scene, in its pixels."""

    rows: slice
    columns: slice
    store: SceneStore


@dataclass(frozen=True, eq=False)
class Sample:
    """One image or a tile of one, with the `objects` that count and the boxes that are `ignored`."""

    name: str
    source: Encoded = field(repr=False)
    objects: Boxes = field(default=NO_BOXES, repr=False)
    ignored: Ignored = field(default=NONE_IGNORED, repr=False)
    channels: int | None = field(default=None, repr=False)
    tile: Tile | None = field(default=None, repr=False)

    @property
    def place(self) -> object:
        return self.source if isinstance(self.source, Path) else self.name

    def header(self) -> Header:
        return read_header(self.source, self.place)

    def shape(self) -> tuple[int, int]:
        """Return the height and width, without decoding the image."""
        if self.tile:
            return self.tile.rows.stop - self.tile.rows.start, self.tile.columns.stop - self.tile.columns.start
        header = self.header()
        return header.height, header.width

    def image(self) -> torch.Tensor:
        """Return float32 [C, H, W] in [0, 1]. Until `channels` are chosen, grey is RGB and other bands are kept."""
        header = self.header()
        if self.tile:
            pixels = self.tile.store.window(self.source, self.place, self.tile.rows, self.tile.columns)
        else:
            pixels = read_pixels(self.source, self.place)
        return as_channels(pixels, header, self.channels or (3 if header.bands == 1 else header.bands), self.place)

    def fingerprint(self) -> str:
        """Return a digest of the pixels and labels, which stays the same when the dataset is moved."""
        parts = [self.objects.xyxy.tobytes(), self.objects.labels.tobytes()]
        if self.ignored:
            parts += [self.ignored.xyxy.tobytes(), self.ignored.labels.tobytes(), self.ignored.region.tobytes()]
        if self.tile:
            parts.append(repr((self.tile.rows, self.tile.columns)).encode())
        content = self.tile.store.digest(self.source) if self.tile else digest_of(self.source)
        return hashlib.sha256(content + b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


Samples = tuple[Sample, ...]


class DataOptions(Record):
    """The keyword arguments of `load_dataset` that open a dataset again."""

    image_dir: str | None = None
    classes: tuple[str, ...] | None = None
    tile: int | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """`classes[0]` names label 1. `train` and `test` share no image. `source` and `options` open it again.

    `ids` are the classes' numbers in a COCO file. `misfit` says why the labels cannot score the model in hand.
    """

    name: str
    classes: tuple[str, ...]
    all: Samples = field(repr=False)
    train: Samples = field(repr=False)
    test: Samples = field(repr=False)
    synthetic: bool = False
    source: str | None = field(default=None, repr=False)
    options: DataOptions = field(default_factory=DataOptions, repr=False)
    numbering: Numbering = field(default="ordered", repr=False)
    ids: tuple[int, ...] = field(default=(), repr=False)
    misfit: str | None = field(default=None, repr=False)

    @property
    def labelled(self) -> bool:
        return any(sample.objects for sample in self.all)

    def split(self, name: str, images: int | None = None) -> Samples:
        """Return the first `images` samples of `train`, `test` or `all`."""
        samples = {"train": self.train, "test": self.test, "all": self.all}[name][:images]
        if not samples:
            raise InputError(
                f"The {name} split of {self.name} has no images. Add some, list them in {name}.txt in its folder, "
                "or use --split all where the command takes it."
            )
        return samples

    def bands(self) -> int:
        """Return the images' own number of channels, without alpha. Grey and colour together have 3."""
        kinds: dict[tuple[int, bool], Sample] = {}
        for sample in self.all:
            header = sample.header()
            kinds.setdefault((header.bands, header.alpha and header.format == "TIFF"), sample)
        counts = {bands + (doubtful and _alpha_is_a_band(each)): each for (bands, doubtful), each in kinds.items()}
        if len(counts) > 1 and counts.keys() != {1, 3}:
            few, many = min(counts), max(counts)
            raise InputError(
                f"{counts[many].place} has {many} bands and {counts[few].place} has {few}. Save all with the same."
            )
        return max(counts)

    def with_channels(self, channels: int) -> Self:
        """Return the dataset with images of this many channels, or refuse one that cannot give them."""

        def fitted(sample: Sample) -> list[Sample]:
            require_channels(sample.header(), channels, sample.place)
            return [replace(sample, channels=channels)]

        return self.remade(fitted)

    def remade(self, make: Callable[[Sample], Iterable[Sample]]) -> Self:
        """Put what is made of each sample in its place, in every split that holds it."""
        made = cache(lambda sample: tuple(make(sample)))
        every, train, test = (
            tuple(new for sample in split for new in made(sample)) for split in (self.all, self.train, self.test)
        )
        return replace(self, all=every, train=train, test=test)


def _alpha_is_a_band(sample: Sample) -> bool:
    return not is_mask(read_pixels(sample.source, sample.place)[..., -1], sample.header().peak)
