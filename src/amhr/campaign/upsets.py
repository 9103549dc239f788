"""Draw faults as radiation does: every stored bit alike, a replica's too, for as long as it is stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from amhr.engine.layers import Layer
from amhr.faults.fault import REPLICAS, Fault, Place, Site
from amhr.faults.sampling import Sampler, Shapes


@dataclass(frozen=True, kw_only=True)
class UpsetSampler(Sampler):
    """`held` has the numbers that each place holds on average. Any site but `weight` stands for all buffers."""

    layers: Mapping[str, Layer] = field(repr=False)
    held: Mapping[Place, float] = field(repr=False)

    def draw(self, shapes: Shapes, site: Site, image: int, rounds: range) -> list[Fault]:
        places = [
            place
            for place, held in self.held.items()
            if held and (place.site == "weight") == (site == "weight") and 0 not in shapes.get(place, (0,))
        ]
        faults = []
        for place, (element, bit, copy) in self.choose(places, [self.held[at] for at in places], site, image, rounds):
            shape, layer, replica = shapes[place], self.layers[place.layer], 0
            index = list(map(int, np.unravel_index(int(element * math.prod(shape)), shape)))
            if layer.tmr is not None and (axis := layer.kernel_axis(place)) is not None:
                channels = layer.kernels + (REPLICAS - 1) * len(layer.tmr.protected)
                index[axis], replica = layer.tmr.copy_in(int(copy * channels))
            faults.append(Fault(place, tuple(index), self.bits[int(bit * len(self.bits))], replica))
        return faults
