"""One transient fault."""

from dataclasses import dataclass
from typing import NamedTuple

REPLICAS = 3


class Output(NamedTuple):
    """What a layer returns on one of its calls in an inference."""

    layer: str
    call: int


@dataclass(frozen=True, slots=True)
class Fault:
    """A flipped bit in a layer's output, before normalisation and activation.

    `index` has no image axis. `replica` says which copy is hit if the kernel is protected.
    """

    output: Output
    index: tuple[int, ...]
    bit: int
    replica: int = 0
