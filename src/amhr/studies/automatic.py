"""The default method: a guard between every two layers, check words, and TMR where harm gets past the guards."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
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
from amhr.search import timing
from amhr.search.optimal import Knapsack
from amhr.search.placement import without_needless_guards
from amhr.search.problem import Counts, Problem
from amhr.search.ranges import calibrate_guards
from amhr.search.reward import SdcReward, maskable
from amhr.studies.bench import spread
from amhr.studies.searching import Choice, Search, measured_risk, search_campaign
from amhr.studies.workshop import Workshop

CALIBRATION_PASSES = 256
CALIBRATION_LIGHT = 1.8
NOTABLE_DRIFT = 0.01
PROVEN_EVENTS = 3
PROVEN_WEIGHT = 100
"""A layer with that many severe errors goes first. Small moves of a score in a large map would outweigh it."""
TMR_STEPS = 8
TMR_TIME = 2 / 3
"""TMR may add this times α to the guarded layers' time. Behind guards it has little left to mask."""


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
    settings, guarded = shop.settings, choose_guards(shop).plan.model_copy(update={"check_words": True})
    guarded = without_needless_guards(guarded, shop.original, shop.train[0].image())
    guards, remarks = _cheapest_first(shop, guarded), []
    # A protected kernel's FLOPs are added twice. The guards' come out of the same allowance.
    reserved = GUARD_FLOPS * sum(guard.values for guard in guards) // 2
    if (budget := problem.budget - reserved) <= 0:
        remarks.append(
            f"The guards alone cost as much as --alpha {reserved / max(problem.flops, 1):.2g}, so --alpha "
            f"{settings.alpha} cannot be met and leaves nothing for TMR."
        )

    def with_guards(count: int) -> Plan:
        layers = {
            path: protection.model_copy(update={guard.side: None for guard in guards[count:] if guard.path == path})
            for path, protection in guarded.layers.items()
        }
        return guarded.model_copy(update={"layers": layers})

    # No flip leaves an integer format's range, so there the guards are shed before TMR is.
    tmr_first = is_integer(settings.dtype)
    kept, steps, search = len(guards), TMR_STEPS, None
    if not tmr_first:
        kept = _most_within_limit(shop, len(guards), with_guards)
    plan = with_guards(kept)
    if kept < len(guards):
        steps = 0
    elif budget > 0 and problem.layers and settings.search_trials:
        tmr = _TmrSearch(shop, problem, guarded, budget, None if tmr_first else _time_allowed(problem, guards))
        steps = _most_within_limit(shop, TMR_STEPS, lambda n: tmr.plan(n, with_guards(0) if tmr_first else guarded))
        if tmr_first:
            kept = _most_within_limit(shop, kept, lambda count: tmr.plan(steps, with_guards(count)))
        plan, search = tmr.plan(steps, with_guards(kept)), tmr.facts(steps)
    elif tmr_first:
        plan = with_guards(kept := _most_within_limit(shop, kept, with_guards))
    if (kept, steps) != (len(guards), TMR_STEPS):
        if not plan.has_guards and not any(each.tmr for each in plan.layers.values()):
            raise InputError(
                f"Even the least protection takes longer than --max-latency {settings.max_latency} allows. "
                "Raise it, and give another --out."
            )
        remarks.append(
            f"Full protection cannot meet --max-latency {settings.max_latency}. The plan keeps {kept} of "
            f"{len(guards)} guards, and TMR within {steps / TMR_STEPS:.0%} of --alpha."
        )
    return Choice(plan=plan, search=search, remarks=tuple(remarks))


def _cheapest_first(shop: Workshop, plan: Plan) -> list[_Guard]:
    usages = shop.original.survey.usages
    guards = [
        _Guard(path, side, sum(size.numel() for size in sizes))
        for path, protection in plan.layers.items()
        for side, sizes in zip(SIDES, (usages[path].inputs, usages[path].outputs), strict=True)
        if getattr(protection, side)
    ]
    return sorted(guards, key=lambda guard: guard.values)


def _time_allowed(problem: Problem, guards: list[_Guard]) -> int:
    return int(TMR_TIME * problem.alpha * (problem.flops + timing.GUARD * sum(guard.values for guard in guards)))


class _TmrSearch:
    """Measures what still does harm in the guarded model. Its plans spend a number of `TMR_STEPS` of the budgets."""

    def __init__(self, shop: Workshop, problem: Problem, guarded: Plan, budget: int, time: int | None) -> None:
        self._own = own = shop.settings.for_search().model_copy(update={"sampling": "layer"})
        self._trials = trials = search_campaign(shop, shop.expose(guarded), own)
        risk = measured_risk(shop, problem, trials, _harm(trials, own.criteria.threshold))
        if not is_integer(own.dtype):
            notable = trials.filter(trials["sdc01"].to_numpy() | (trials["drift"].to_numpy() >= NOTABLE_DRIFT))
            harmed = {trial["layer"] for trial, _ in maskable(notable, shop.original.layers)}
            severe = Counter(trial["layer"] for trial, _ in maskable(notable, shop.original.layers) if trial["sdc01"])
            weights = {path: PROVEN_WEIGHT if severe[path] >= PROVEN_EVENTS else 1 for path in harmed}
            risk = {path: each * weights.get(path, 0) for path, each in risk.items()}
        self._problem, self._budget = replace(problem.ranked(risk), limited=False), budget
        reward, self._time = SdcReward.estimated(self._problem, risk), time
        self._knapsack = Knapsack(self._problem, reward)
        self._timed = None if time is None else Knapsack(self._problem, reward, timing.tmr_time)
        self._counted = SdcReward.of(self._problem, trials, shop.original.layers)

    def plan(self, steps: int, base: Plan) -> Plan:
        return self._problem.plan(self._counts(steps), base)

    def facts(self, steps: int) -> Search:
        return Search(
            trials=len(self._trials),
            images=len(self._trials["image"].unique()),
            bits=self._own.bits,
            events=self._counted.events,
            masked={"auto": self._counted.masked(self._counts(steps))},
            curve=self._knapsack.curve(),
        )

    def _counts(self, steps: int) -> Counts:
        flops, timed = self._budget * steps // TMR_STEPS, self._timed
        if timed is None or self._time is None:
            return self._knapsack.cheapest_best(flops)

        def too_many(time: int) -> bool:
            return self._problem.spent(timed.cheapest_best(time)) > flops

        times = range(1, self._time * steps // TMR_STEPS + 1)
        return timed.cheapest_best(bisect_left(times, True, key=too_many))


def _harm(trials: pa.Table, threshold: float) -> np.ndarray:
    """Guards leave too few severe errors to learn from. A score that moves would have crossed the line elsewhere."""
    return np.where(trials["sdc01"].to_numpy(), 1, np.minimum(trials["drift"].to_numpy() / threshold, 1))


def _most_within_limit(shop: Workshop, most: int, plan: Callable[[int], Plan]) -> int:
    """Return the largest number up to `most` whose plan, timed here, keeps to the latency limit; otherwise 0."""
    limit, image = shop.settings.max_latency, shop.train[0].image()

    def too_slow(number: int) -> bool:
        return limit is not None and latency_ratio(shop.original.detector, shop.build(plan(number)), image) > limit

    return bisect_left(range(1, most), True, key=too_slow) if too_slow(most) else most
