"""Estimate the time that protection takes in an inference runtime, in FLOPs of convolution that take as long.

FLOPs alone mislead: a guard or a voter computes little, and reads and writes whole tensors. The constants are from
ONNX Runtime on two cores. An estimate, unlike a timing, gives the same plan on every machine.
"""

from amhr.search.problem import Candidate

GUARD = 440
"""For each guarded value."""
VOTER = 1000
"""For each value that is voted on."""
REGROUPING = 250
"""For each output of a layer with any TMR, since the voted kernels must be put back among the others."""


def tmr_time(layer: Candidate, count: int) -> int:
    if not count:
        return 0
    return 2 * layer.flops_of(count) + layer.positions * (VOTER * count + REGROUPING * layer.kernels)
