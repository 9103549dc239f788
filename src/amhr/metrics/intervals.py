"""Rates and their 95% intervals."""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.special import betaincinv, stdtrit

from amhr.stored import Record

TAIL = 0.025
RESAMPLES = 1000
MIN_BOOTSTRAP_EVENTS = 20


class Interval(Record):
    low: float
    high: float


class Rate(Record):
    """A share of trials, with its Clopper-Pearson interval, which holds even when no event was seen."""

    count: int
    trials: int
    rate: float
    low: float
    high: float

    @classmethod
    def of(cls, count: int, trials: int) -> Self:
        low = betaincinv(count, trials - count + 1, TAIL) if count else 0.0
        high = betaincinv(count + 1, trials - count, 1 - TAIL) if count < trials else 1.0
        return cls(count=count, trials=trials, rate=count / trials, low=low, high=high)

    def __str__(self) -> str:
        rate, low, high = (f"{100 * value:#.3g}".rstrip(".") for value in (self.rate, self.low, self.high))
        return f"{rate}% ({low} to {high}; {self.count:,} of {self.trials:,})"


class Reduction(Record):
    """How many times rarer an event became. `factor` is None, not infinity, when no event is left."""

    factor: float | None
    low: float

    @classmethod
    def between(cls, before: Rate, after: Rate) -> Self:
        return cls(factor=before.rate / after.rate if after.count else None, low=before.low / after.high)

    def __str__(self) -> str:
        return f"at least {self.low:.2f}×" if self.factor is None else f"{self.factor:.2f}× (at least {self.low:.2f}×)"


class Spread(Record):
    """Repeated measurements of a share. `std` and `interval`, Student's for the mean, need two or more."""

    mean: float
    min: float
    max: float
    std: float | None
    interval: Interval | None
    values: list[float]

    @classmethod
    def of(cls, values: list[float]) -> Self:
        mean, std, interval = float(np.mean(values)), None, None
        if len(values) > 1:
            std = float(np.std(values, ddof=1))
            reach = stdtrit(len(values) - 1, 1 - TAIL) * std / len(values) ** 0.5
            interval = Interval(low=max(mean - reach, 0), high=min(mean + reach, 1))
        return cls(mean=mean, min=min(values), max=max(values), std=std, interval=interval, values=values)


def bootstrap(statistic: Callable[[np.ndarray], float], images: int) -> Interval:
    """Return the percentile interval of a statistic that takes how often each image was drawn."""
    rng = np.random.default_rng(0)
    values = [statistic(np.bincount(rng.integers(images, size=images), minlength=images)) for _ in range(RESAMPLES)]
    low, high = np.nanquantile(values, [TAIL, 1 - TAIL])
    return Interval(low=low, high=high)


def rate_across_images(events: np.ndarray, trials: np.ndarray) -> Interval | None:
    """Say how far a rate carries to other scenes, from each image's counts; None where too few events or images."""
    if events.sum() < MIN_BOOTSTRAP_EVENTS or len(events) < 2:
        return None
    return bootstrap(lambda drawn: (drawn @ events) / (drawn @ trials), len(events))
