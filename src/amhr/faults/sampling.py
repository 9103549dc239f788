"""Draw faults. A trial's fault depends on the seed, the settings and the trial's number, and on nothing else."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from amhr.faults.fault import REPLICAS, Fault, Place, Site

Sampling = Literal["element", "layer"]
Shapes = Mapping[Place, tuple[int, ...]]

_DRAWS = 4  # place, element, bit, replica


@dataclass(frozen=True)
class Sampler:
    """Samplers that differ in `stream` draw independent faults from one seed. All `adjacent` bits lie in `bits`."""

    bits: range
    sampling: Sampling
    seed: int
    stream: int = 0
    adjacent: int = 1

    def image_order(self, images: int) -> list[int]:
        """Return the order in which each round visits the images, shuffled so that a part round is a fair sample."""
        return np.argsort(self._uniform((0,), 0, images)).tolist()

    def draw(self, shapes: Shapes, site: Site, image: int, rounds: range) -> list[Fault]:
        """Return the faults at `site` of image number `image` in these rounds; none if the site holds no number."""
        places = [place for place, shape in shapes.items() if place.site == site and 0 not in shape]
        sizes = {place: math.prod(shapes[place]) for place in places}
        weights = np.array(list(sizes.values()), dtype=np.float64)
        if self.sampling == "layer":
            layer_sizes: Counter[str] = Counter()
            for place, size in sizes.items():
                layer_sizes[place.layer] += size
            weights /= [layer_sizes[place.layer] for place in places]
        return [
            Fault(
                place,
                tuple(map(int, np.unravel_index(int(element * sizes[place]), shapes[place]))),
                self.bits[int(bit * (len(self.bits) - self.adjacent + 1))],
                int(replica * REPLICAS),
                self.adjacent,
            )
            for place, (element, bit, replica) in self.choose(places, weights, site, image, rounds)
        ]

    def choose(
        self, places: Sequence[Place], weights: Sequence[float] | np.ndarray, site: Site, image: int, rounds: range
    ) -> list[tuple[Place, list[float]]]:
        """Give each round a place by its weight, and three numbers from 0 to 1 for its element, bit and replica."""
        if not places:
            return []
        edges = np.cumsum(weights)
        sequence = (1 + image,) if site == "feature" else (1 + image, get_args(Site).index(site))
        draws = self._uniform(sequence, rounds.start * _DRAWS, len(rounds) * _DRAWS).reshape(-1, _DRAWS)
        chosen = np.searchsorted(edges / edges[-1], draws[:, 0], side="right")
        return [(places[which], rest) for which, rest in zip(chosen, draws[:, 1:].tolist(), strict=True)]

    def _uniform(self, sequence: tuple[int, ...], skip: int, count: int) -> np.ndarray:
        # NumPy promises a stable stream for PCG64's raw bits, but not for its Generator's methods.
        source = np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=(self.stream, *sequence)))
        return (source.advance(skip).random_raw(count) >> 11) / 2.0**53
