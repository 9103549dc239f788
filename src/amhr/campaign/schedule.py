"""Divide trials into batches, each on one image."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from amhr.faults.fault import Fault, Site
from amhr.faults.sampling import Sampler, Shapes

Numbered = list[tuple[int, Fault]]


class Batch(NamedTuple):
    """`faults` takes the image's shapes, and gives up to `size` trials: fewer when a site is empty on that image."""

    image: int
    name: str
    size: int
    faults: Callable[[Shapes], Numbered]


@dataclass(frozen=True)
class Draws:
    """Trials take the sites in turn, and go round the images. A round has one trial for each image and site."""

    sampler: Sampler
    sites: Sequence[Site]
    images: int

    @property
    def round(self) -> int:
        return self.images * len(self.sites)

    def batches(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        """Yield the trials from `start`, which begins a round, to `stop`."""
        step = max(size // len(self.sites), 1)
        for turn, image in enumerate(self.sampler.image_order(self.images)):
            numbers = [range(turn * len(self.sites) + n, stop, self.round) for n in range(len(self.sites))]
            for first in range(start // self.round, len(numbers[0]), step):
                parts = [each[first : first + step] for each in numbers]
                name = f"{image}-{first}-{first + len(parts[0])}"
                yield Batch(image, name, sum(map(len, parts)), partial(self._draw, image, first, parts))

    def images_used(self, trials: int) -> list[int]:
        return sorted(self.sampler.image_order(self.images)[: math.ceil(trials / len(self.sites))])

    def _draw(self, image: int, first: int, parts: list[range], shapes: Shapes) -> Numbered:
        return [
            pair
            for site, numbers in zip(self.sites, parts, strict=True)
            for pair in zip(
                numbers, self.sampler.draw(shapes, site, image, range(first, first + len(numbers))), strict=False
            )
        ]


def listed_batches(by_image: Sequence[Numbered], size: int) -> Iterator[Batch]:
    for image, faults in enumerate(by_image):
        for first in range(0, len(faults), size):
            part = faults[first : first + size]
            yield Batch(image, f"{image}-{first}", len(part), partial(_given, part))


def _given(faults: Numbered, _shapes: Shapes) -> Numbered:
    return faults
