"""The exact best layer ratios on a campaign, under the agent's limits: a multiple-choice knapsack."""

import numpy as np

from amhr.search.problem import A_MAX, Counts, Problem
from amhr.search.reward import SdcReward


def optimal(problem: Problem, reward: SdcReward) -> Counts:
    """Return counts that mask the most events. Budget that this leaves over is then spent too."""
    # Events are small integers and FLOPs are huge ones, so the table is over events, and no solver tolerance can
    # let a plan past the budget. `least[e]` is the fewest FLOPs with which the layers so far mask exactly e events.
    least = np.full(reward.events + 1, problem.budget + 1)
    least[0] = 0
    choices = []
    for layer, masked in zip(problem.layers, reward.masked_by, strict=True):
        previous, least, choice = least, np.full_like(least, problem.budget + 1), np.zeros(len(least), dtype=np.int32)
        for count in range(layer.count(problem.a_min), layer.count(A_MAX) + 1):
            gain = masked[count]
            flops = previous[: len(least) - gain] + count * layer.kernel_flops
            better = flops < least[gain:]
            least[gain:][better], choice[gain:][better] = flops[better], count
        choices.append(choice)

    events, counts = np.flatnonzero(least <= problem.budget)[-1], []
    for choice, masked in zip(reversed(choices), reversed(reward.masked_by), strict=True):
        counts.append(int(choice[events]))
        events -= masked[counts[-1]]
    return _spend_the_rest(problem, reward, counts[::-1])


def _spend_the_rest(problem: Problem, reward: SdcReward, counts: list[int]) -> Counts:
    """A kernel without an event in the campaign still has some risk. Layers with more events a FLOP go first."""
    density = [masked[-1] / layer.flops for layer, masked in zip(problem.layers, reward.masked_by, strict=True)]
    for t in np.argsort(-np.array(density), kind="stable"):
        layer, left = problem.layers[t], problem.budget - problem.spent(counts)
        counts[t] = min(layer.count(A_MAX), counts[t] + left // layer.kernel_flops)
    return counts
