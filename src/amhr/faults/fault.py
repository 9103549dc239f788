"""One fault, and where it lands."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

REPLICAS = 3

Site = Literal["feature", "weight", "activation"]


class Place(NamedTuple):
    """A stored tensor: a layer's output (`feature`) or input (`activation`) on one call, or its `parameter`."""

    site: Site
    layer: str
    call: int = 0
    parameter: str | None = None

    def __str__(self) -> str:
        if self.site == "weight":
            return f"{self.parameter} of {self.layer}"
        call = f" on call {self.call}" if self.call else ""
        return f"the {'output' if self.site == 'feature' else 'input'} of {self.layer}{call}"


@dataclass(frozen=True, slots=True)
class Fault:
    """`adjacent` flipped bits of one number, from `bit` upwards.

    `index` has no image axis. `replica` says which copy is hit if the kernel is protected.
    """

    place: Place
    index: tuple[int, ...]
    bit: int
    replica: int = 0
    adjacent: int = 1

    @property
    def mask(self) -> int:
        return ((1 << self.adjacent) - 1) << self.bit
