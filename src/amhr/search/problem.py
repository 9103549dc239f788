"""The choice that every method makes: how many of each layer's best-ranked kernels to protect."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

from amhr.engine.survey import Usage
from amhr.errors import InputError
from amhr.protect.apply import is_protectable
from amhr.protect.plan import Plan, Protection
from amhr.search.ranking import rank_by_weight_sum

A_MIN = 0.01
A_MAX = 0.95

Counts = Sequence[int]
"""The protected kernels of each layer, in the order that the layers run."""


@dataclass(frozen=True)
class Candidate:
    """A layer that may be protected. `ranking` lists its kernels, most important first."""

    path: str
    ranking: Sequence[int]
    kernel_flops: int
    channels: int
    height: int
    width: int
    stride: int
    size: int

    @classmethod
    def of(cls, usage: Usage) -> Self:
        weight, (channels, height, width) = usage.layer.module.weight, usage.inputs[0][-3:]
        stride = getattr(usage.layer.module, "stride", (1,))[0]
        ranking = rank_by_weight_sum(weight, usage.layer.norm)
        return cls(
            usage.layer.path, ranking, usage.flops // len(ranking), channels, height, width, stride, weight.shape[-1]
        )

    @property
    def kernels(self) -> int:
        return len(self.ranking)

    @property
    def flops(self) -> int:
        return self.kernels * self.kernel_flops

    def count(self, ratio: float) -> int:
        """Return the kernels in a ratio, rounded down."""
        return _share(ratio, self.kernels)


@dataclass(frozen=True)
class Problem:
    """`alpha` is the share of the layers' FLOPs that may be protected, with each protected kernel counted once.

    `other_flops` are those of chosen layers that TMR cannot protect. They count towards the whole.
    """

    layers: Sequence[Candidate]
    alpha: float
    other_flops: int = 0

    @classmethod
    def of(cls, usages: Sequence[Usage], alpha: float) -> Self:
        layers = [Candidate.of(usage) for usage in usages if is_protectable(usage.layer.module) and usage.flops]
        if not layers:
            raise InputError(
                "TMR protects plain 2-D convolutions, and none of the chosen layers is one. Add some to --layers."
            )
        return cls(layers, alpha, sum(usage.flops for usage in usages) - sum(layer.flops for layer in layers))

    @cached_property
    def flops(self) -> int:
        return self.other_flops + sum(layer.flops for layer in self.layers)

    @cached_property
    def budget(self) -> int:
        return _share(self.alpha, self.flops)

    @property
    def a_min(self) -> float:
        """The paper's least ratio, unless the budget cannot pay even for that."""
        return min(A_MIN, self.alpha)

    def spent(self, counts: Counts) -> int:
        return sum(count * layer.kernel_flops for count, layer in zip(counts, self.layers, strict=True))

    def plan(self, counts: Counts) -> Plan:
        pairs = zip(counts, self.layers, strict=True)
        return Plan(layers={layer.path: Protection(tmr=list(layer.ranking[:count])) for count, layer in pairs})

    def counts(self, plan: Plan) -> Counts:
        counts = {path: len(protection.tmr) for path, protection in plan.layers.items() if protection.tmr}
        if outside := sorted(counts.keys() - {layer.path for layer in self.layers}):
            raise InputError(
                f"The plan protects {outside[0]}, which is not among the chosen layers. Add it to --layers."
            )
        return [counts.get(layer.path, 0) for layer in self.layers]


def _share(ratio: float, whole: int) -> int:
    # In binary floating point 0.29 × 100 is just under 29, so the decimal that was typed is used.
    return math.floor(Fraction(str(float(ratio))) * whole)
