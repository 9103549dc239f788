"""The choice that every method makes: how many of each layer's best-ranked kernels to protect."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
from torch import nn

from amhr.engine.survey import Usage
from amhr.errors import InputError
from amhr.protect.apply import is_protectable
from amhr.protect.plan import Plan, Protection
from amhr.search.ranking import Scores, weight_sums

A_MIN = 0.01
A_MAX = 0.95

Counts = Sequence[int]
"""The protected kernels of each layer, in the order that the layers run."""


@dataclass(frozen=True)
class Candidate:
    """A layer that may be protected. `ranking` lists its kernels, most important first.

    Each kernel gives `positions` values in an inference.
    """

    path: str
    ranking: Sequence[int]
    kernel_flops: int
    channels: int
    height: int
    width: int
    stride: int
    size: int
    positions: int

    @classmethod
    def of(cls, usage: Usage) -> Self:
        module, ranking = usage.layer.module, _falling(weight_sums(usage.layer))
        if isinstance(module, nn.Linear):
            geometry = module.in_features, 1, 1, 1, 1
        else:
            channels, height, width = usage.inputs[0][-3:]
            geometry = channels, height, width, module.stride[0], module.kernel_size[-1]
        return cls(usage.layer.path, ranking, usage.flops // len(ranking), *geometry, usage.elements // len(ranking))

    @property
    def kernels(self) -> int:
        return len(self.ranking)

    @property
    def flops(self) -> int:
        return self.kernels * self.kernel_flops

    def flops_of(self, count: int) -> int:
        return count * self.kernel_flops

    def count(self, ratio: float) -> int:
        """Return the kernels in a ratio, rounded down."""
        return _share(ratio, self.kernels)


@dataclass(frozen=True)
class Problem:
    """`alpha` is the share of the layers' FLOPs that may be protected, with each protected kernel counted once.

    `other_flops` are those of chosen layers that TMR cannot protect. They count towards the whole. A `limited` problem
    keeps each layer's ratio between the paper's a_min and a_max.
    """

    layers: Sequence[Candidate]
    alpha: float
    other_flops: int = 0
    limited: bool = True

    @classmethod
    def of(cls, usages: Sequence[Usage], alpha: float) -> Self:
        layers = [Candidate.of(usage) for usage in usages if is_protectable(usage.layer.module) and usage.flops]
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
        return min(A_MIN, self.alpha) if self.limited else 0

    @property
    def a_max(self) -> float:
        return A_MAX if self.limited else 1

    def ranked(self, scores: Scores) -> Self:
        """Order each layer's kernels by these scores in place of their weight-sums."""
        layers = [
            replace(each, ranking=_falling(scores[each.path])) if each.path in scores else each for each in self.layers
        ]
        return replace(self, layers=layers)

    def spent(self, counts: Counts) -> int:
        return sum(layer.flops_of(count) for count, layer in zip(counts, self.layers, strict=True))

    def plan(self, counts: Counts, base: Plan | None = None) -> Plan:
        """Return the plan with these counts, and with whatever else `base` protects."""
        base = base or Plan(layers={})
        chosen = {
            layer.path: base.layers.get(layer.path, Protection()).model_copy(
                update={"tmr": sorted(layer.ranking[:count])}
            )
            for count, layer in zip(counts, self.layers, strict=True)
        }
        return base.model_copy(update={"layers": base.layers | chosen})

    def counts(self, plan: Plan) -> Counts:
        counts = {path: len(protection.tmr) for path, protection in plan.layers.items() if protection.tmr}
        if outside := sorted(counts.keys() - {layer.path for layer in self.layers}):
            raise InputError(
                f"The plan protects {outside[0]}, which is not among the chosen layers. Add it to --layers."
            )
        return [counts.get(layer.path, 0) for layer in self.layers]


def _falling(scores: np.ndarray) -> list[int]:
    return np.argsort(-scores, kind="stable").tolist()


def _share(ratio: float, whole: int) -> int:
    # In binary floating point 0.29 × 100 is just under 29, so the decimal that was typed is used.
    return math.floor(Fraction(str(float(ratio))) * whole)
