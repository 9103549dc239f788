"""Draw faults. A trial's fault depends on the seed, the settings and the trial's number, and on nothing else."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from amhr.faults.fault import REPLICAS, Fault, Output

Sampling = Literal["element", "layer"]

_DRAWS = 4  # output, element, bit, replica


@dataclass(frozen=True)
class Sampler:
    """Samplers that differ in `stream` draw independent faults from the same seed."""

    bits: range
    sampling: Sampling
    seed: int
    stream: int = 0

    def image_order(self, images: int) -> list[int]:
        """Return the order in which each round visits the images, shuffled so that a part round is a fair sample."""
        return np.argsort(self._uniform(0, 0, images)).tolist()

    def draw(self, shapes: Mapping[Output, tuple[int, ...]], image: int, rounds: range) -> list[Fault]:
        """Return the faults of image number `image`, whose layers give outputs of these shapes, in these rounds."""
        outputs = list(shapes)
        sizes = [math.prod(shape) for shape in shapes.values()]
        weights = np.array(sizes, dtype=np.float64)
        if self.sampling == "layer":
            layer_sizes: Counter[str] = Counter()
            for output, size in zip(outputs, sizes, strict=True):
                layer_sizes[output.layer] += size
            weights /= [layer_sizes[output.layer] for output in outputs]
        edges = np.cumsum(weights)
        draws = self._uniform(1 + image, rounds.start * _DRAWS, len(rounds) * _DRAWS).reshape(-1, _DRAWS)
        chosen = np.searchsorted(edges / edges[-1], draws[:, 0], side="right")
        return [
            Fault(
                outputs[which],
                tuple(map(int, np.unravel_index(int(element * sizes[which]), shapes[outputs[which]]))),
                self.bits[int(bit * len(self.bits))],
                int(replica * REPLICAS),
            )
            for which, (element, bit, replica) in zip(chosen, draws[:, 1:].tolist(), strict=True)
        ]

    def _uniform(self, sequence: int, skip: int, count: int) -> np.ndarray:
        # NumPy promises a stable stream for PCG64's raw bits, but not for its Generator's methods.
        source = np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=(self.stream, sequence)))
        return (source.advance(skip).random_raw(count) >> 11) / 2.0**53
