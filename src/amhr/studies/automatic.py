"""The default method: guards on every layer, check words, and TMR where harm gets past the guards."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from torch import Tensor

from amhr.data.lighting import LIGHTINGS, relit
from amhr.errors import InputError
from amhr.faults.bits import is_integer
from amhr.protect.cost import GUARD_FLOPS, latency_ratio
from amhr.protect.guard import SIDES
from amhr.protect.plan import Plan
from amhr.search.optimal import Knapsack
from amhr.search.problem import Counts, Problem
from amhr.search.ranges import calibrate_guards
from amhr.search.reward import SdcReward
from amhr.studies.bench import spread
from amhr.studies.searching import Choice, Search, measured_risk, search_campaign
from amhr.studies.workshop import Workshop

CALIBRATION_PASSES = 256
CALIBRATION_LIGHT = 1.8
NOTABLE_DRIFT = 0.01
TMR_STEPS = 8
OUTPUT_GUARD_COST = 8
"""The next layer's input guard catches most of what an output guard does, so under a latency limit it ranks lower."""


class _Guard(NamedTuple):
    path: str
    side: str
    values: int


def choose_guards(shop: Workshop) -> Choice:
    return Choice(plan=shop.once("guards", Plan, lambda: calibrate_guards(shop.original, _calibration_images(shop))))


def _calibration_images(shop: Workshop) -> Iterator[Tensor]:
    """Take the lightings in turn, and with few images, each image in all of them."""
    samples = spread(shop.train, CALIBRATION_PASSES)
    passes = min(CALIBRATION_PASSES, len(samples) * len(LIGHTINGS))
    for number in range(passes):
        turn, image = divmod(number, len(samples))
        yield relit(samples[image].image(), LIGHTINGS[(image + turn) % len(LIGHTINGS)], CALIBRATION_LIGHT)
        shop.progress("Calibrating the guards", number + 1, passes)


def choose_automatically(shop: Workshop, problem: Problem) -> Choice:
    guarded = choose_guards(shop).plan.model_copy(update={"check_words": True})
    guards = _cheapest_first(shop, guarded)
    # A protected kernel's FLOPs are added twice. The guards' come out of the same allowance.
    budget = max(problem.budget - GUARD_FLOPS * sum(guard.values for guard in guards) // 2, 0)
    search: Search | None = None
    counts: Callable[[int], Counts] = lambda _: [0] * len(problem.layers)  # noqa: E731
    if budget and problem.layers and shop.settings.search_trials:
        problem, counts, search = _search(shop, problem, guarded, budget)

    def plan(kept: Sequence[_Guard], tmr_steps: int) -> Plan:
        dropped = [guard for guard in guards if guard not in kept]
        layers = {
            path: protection.model_copy(update={guard.side: None for guard in dropped if guard.path == path})
            for path, protection in guarded.layers.items()
        }
        return problem.plan(counts(budget * tmr_steps // TMR_STEPS), guarded.model_copy(update={"layers": layers}))

    steps = TMR_STEPS if search else 0
    if is_integer(shop.settings.dtype):  # no flip leaves the format's range, so TMR goes last
        ladder = [(0, step) for step in range(steps)] + [(count, steps) for count in range(len(guards) + 1)]
    else:
        ladder = [(count, 0) for count in range(len(guards))] + [(len(guards), step) for step in range(steps + 1)]
    kept, step = _highest_rung(shop, ladder[1:] or ladder, lambda kept, step: plan(guards[:kept], step))
    remarks = []
    if (kept, step) != ladder[-1]:
        remarks.append(
            f"Full protection cannot meet --max-latency {shop.settings.max_latency}. The plan keeps {kept} of "
            f"{len(guards)} guards, and TMR within {step / TMR_STEPS:.0%} of --alpha."
        )
    return Choice(plan=plan(guards[:kept], step), search=search, remarks=tuple(remarks))


def _cheapest_first(shop: Workshop, plan: Plan) -> list[_Guard]:
    usages = shop.original.survey.usages
    guards = [
        _Guard(path, side, sum(size.numel() for size in sizes))
        for path, protection in plan.layers.items()
        for side, sizes in zip(SIDES, (usages[path].inputs, usages[path].outputs), strict=True)
        if getattr(protection, side)
    ]
    return sorted(guards, key=lambda guard: guard.values * (1 if guard.side == SIDES[0] else OUTPUT_GUARD_COST))


def _search(
    shop: Workshop, problem: Problem, guarded: Plan, budget: int
) -> tuple[Problem, Callable[[int], Counts], Search]:
    """Measure what still does harm in the guarded model. Return the ranked problem, and the counts for any budget."""
    own = shop.settings.for_search().model_copy(update={"sampling": "layer"})
    trials = search_campaign(shop, shop.expose(guarded), own)
    harm = _harm(trials, own.criteria.threshold)
    risk = measured_risk(shop, problem, trials, harm)
    if not is_integer(own.dtype):
        notable = trials["sdc01"].to_numpy() | (trials["drift"].to_numpy() >= NOTABLE_DRIFT)
        harmed = set(trials["layer"].filter(notable).to_pylist())
        risk = {path: each * (path in harmed) for path, each in risk.items()}
    problem = Problem(problem.ranked(risk).layers, problem.alpha, problem.other_flops, limited=False)
    knapsack = Knapsack(problem, SdcReward.estimated(problem, risk))
    counted = SdcReward.of(problem, trials, shop.original.layers)
    facts = Search(
        trials=len(trials),
        images=len(trials["image"].unique()),
        bits=own.bits,
        events=counted.events,
        masked={"auto": counted.masked(knapsack.cheapest_best(budget))},
        curve=knapsack.curve(),
    )
    return problem, knapsack.cheapest_best, facts


def _harm(trials: pa.Table, threshold: float) -> np.ndarray:
    """Guards leave too few severe errors to learn from. A score that moves would have crossed the line elsewhere."""
    return np.where(trials["sdc01"].to_numpy(), 1, np.minimum(trials["drift"].to_numpy() / threshold, 1))


def _highest_rung(
    shop: Workshop, ladder: Sequence[tuple[int, int]], plan: Callable[[int, int], Plan]
) -> tuple[int, int]:
    """Return the most protection whose latency, measured here, is within the limit."""
    limit, image = shop.settings.max_latency, shop.train[0].image()

    def too_slow(rung: tuple[int, int]) -> bool:
        return limit is not None and latency_ratio(shop.original.detector, shop.build(plan(*rung)), image) > limit

    if not too_slow(ladder[-1]):
        return ladder[-1]
    if not (fitting := bisect_left(ladder, True, hi=len(ladder) - 1, key=too_slow)):
        raise InputError(f"Even the least protection takes longer than --max-latency {limit} allows. Raise it.")
    return ladder[fitting - 1]
