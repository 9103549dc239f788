"""A fault, placed in the tensor that is really stored."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from amhr.faults.bits import Dtype
from amhr.faults.fault import Place
from amhr.faults.formats import flip


@dataclass(frozen=True, slots=True)
class Flip:
    """`index` has every axis, and counts replicas as kernels. `scale` is that element's, in an integer format."""

    place: Place
    index: tuple[int, ...]
    mask: int
    dtype: Dtype = "float32"
    scale: float = 1.0

    def before(self, tensor: Tensor) -> np.float32:
        return tensor.detach().numpy()[self.index]

    def after(self, before: np.float32) -> np.float32:
        return flip(before, self.mask, self.dtype, self.scale)


def struck(tensor: Tensor, flips: Iterable[Flip]) -> Tensor:
    """Return a copy with these flips."""
    copy = tensor.detach().clone()
    values = copy.numpy()
    for each in flips:
        # Among many faults, an early one can leave fewer RoIs than a later one was drawn over.
        if not each.index or each.index[0] < len(values):
            values[each.index] = each.after(values[each.index])
    return copy


def by_place(flips: Iterable[Flip]) -> dict[Place, list[Flip]]:
    places: dict[Place, list[Flip]] = {}
    for each in flips:
        places.setdefault(each.place, []).append(each)
    return places
