"""The exact best layer ratios, within the problem's limits: a multiple-choice knapsack."""

from collections.abc import Callable

import numpy as np

from amhr.search.problem import Candidate, Counts, Problem
from amhr.search.reward import SdcReward
from amhr.stored import Record

CURVE = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)

Price = Callable[[Candidate, int], int]
"""What it costs to protect a number of a layer's kernels."""


class Point(Record):
    """At this α, the best plan leaves this share of the risk that TMR could mask, as fitted to the search."""

    alpha: float
    risk_left: float


class Knapsack:
    """Solves every budget at once. A budget is in the unit of `price`, which by default is FLOPs."""

    def __init__(self, problem: Problem, reward: SdcReward, price: Price = Candidate.flops_of) -> None:
        self._problem, self._reward = problem, reward
        # Events are small integers and FLOPs are huge ones, so the table is over events, and no solver tolerance can
        # let a plan past the budget. `least[e]` is the fewest FLOPs with which the layers so far mask exactly e events.
        least = np.zeros(1, dtype=np.int64)
        never = problem.other_flops + sum(price(layer, layer.kernels) for layer in problem.layers) + 1
        self._choices = []
        for layer, masked in zip(problem.layers, reward.masked_by, strict=True):
            previous, least = least, np.full(len(least) + masked[-1], never)
            choice = np.zeros(len(least), dtype=np.int32)
            for count in range(layer.count(problem.a_min), layer.count(problem.a_max) + 1):
                span = slice(masked[count], masked[count] + len(previous))
                flops = previous + price(layer, count)
                np.copyto(choice[span], count, where=flops < least[span])
                np.minimum(least[span], flops, out=least[span])
            self._choices.append(choice)
        self._least = least

    def cheapest_best(self, budget: int) -> list[int]:
        """Return counts that mask the most events within a budget, for the fewest FLOPs."""
        events, counts = np.flatnonzero(self._least <= budget)[-1], []
        for choice, masked in zip(reversed(self._choices), reversed(self._reward.masked_by), strict=True):
            counts.append(int(choice[events]))
            events -= masked[counts[-1]]
        return counts[::-1]

    def best(self) -> Counts:
        """Spend the whole budget, since a kernel without an event still has some risk. Riskier layers go first."""
        problem, counts = self._problem, self.cheapest_best(self._problem.budget)
        pairs = zip(problem.layers, self._reward.masked_by, strict=True)
        for t in np.argsort([-masked[-1] / layer.flops for layer, masked in pairs], kind="stable"):
            layer, left = problem.layers[t], problem.budget - problem.spent(counts)
            counts[t] = min(layer.count(problem.a_max), counts[t] + left // layer.kernel_flops)
        return counts

    def curve(self) -> list[Point]:
        affordable = {alpha: np.flatnonzero(self._least <= alpha * self._problem.flops) for alpha in CURVE}
        events = self._reward.events
        return [
            Point(alpha=alpha, risk_left=1 - at[-1] / events) for alpha, at in affordable.items() if events and len(at)
        ]
