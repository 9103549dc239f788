"""The paper's two baselines, which need no campaign."""

from bisect import bisect_right
from collections.abc import Sequence

from amhr.errors import InputError
from amhr.search.problem import A_MAX, Counts, Problem

_SCALE_STEPS = 100_000


def uniform(problem: Problem) -> Counts:
    return [layer.count(problem.alpha) for layer in problem.layers]


def handcrafted(problem: Problem, ratios: Sequence[float] | None = None) -> Counts:
    """Take the user's ratios. By default they fall in a line from the first layer to the last, as high as α allows."""
    if ratios is None:
        return _falling(problem)
    if len(ratios) != len(problem.layers):
        raise InputError(
            f"Expected {len(problem.layers)} ratios, one for each chosen layer, and got {len(ratios)}. "
            "`amhr inspect` with the same --layers lists them in order."
        )
    return [layer.count(ratio) for layer, ratio in zip(problem.layers, ratios, strict=True)]


def _falling(problem: Problem) -> Counts:
    layers, ceiling = len(problem.layers), max(A_MAX, problem.alpha)

    def counts(step: int) -> Counts:
        ratios = (step / _SCALE_STEPS * (layers - t) for t in range(layers))
        return handcrafted(problem, [min(max(ratio, problem.a_min), ceiling) for ratio in ratios])

    return counts(
        bisect_right(range(_SCALE_STEPS + 1), problem.budget, key=lambda step: problem.spent(counts(step))) - 1
    )
