"""From the errors that flips caused in trials to the share of inferences that a dose of flips spoils.

A hazard is the expected number of harmful flips present. They arrive at random, so an inference escapes with
probability exp(−hazard).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaincinv

from amhr.metrics.intervals import TAIL, Interval

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(64)
AGES = (_NODES + 1) / 2
"""The moments at which a dose is taken, as shares of the time from one scrub to the next."""


class Estimate(Interval):
    """A value and its 95% interval."""

    value: float

    def times(self, factor: float) -> Self:
        return type(self)(value=factor * self.value, low=factor * self.low, high=factor * self.high)


@dataclass(frozen=True)
class Tally:
    """For each image, the flips that were tried and the errors that they caused."""

    events: np.ndarray
    flips: np.ndarray

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.events + other.events, self.flips + other.flips)


@dataclass(frozen=True)
class Cause:
    """Adds `dose` times the tally's rate to the hazard at each of `AGES`. The upper end takes `most` for the dose."""

    tally: Tally
    dose: np.ndarray
    most: np.ndarray


def singly(tally: Tally, flips: np.ndarray | float) -> Cause:
    """Errors that one flip causes by itself grow with the number of flips."""
    dose = np.broadcast_to(flips, AGES.shape)
    return Cause(tally, dose, dose)


def jointly(tally: Tally, flips: np.ndarray, pool: int) -> Cause:
    """Errors that took several flips out of a `pool` grow with the number of pairs.

    Among its neighbours in a pool, a flip that is harmful alone may have needed a partner. So the upper end never
    counts these errors for less than single ones.
    """
    dose = flips**2 / (pool - 1)
    return Cause(tally, dose, np.maximum(dose, flips))


def spoiled_share(causes: Sequence[Cause]) -> Estimate:
    """Return the share of inferences with an error, over the images and over the time between two scrubs.

    For one mean hazard, the share is highest if all images are alike. The upper end takes them so, and the lower end
    as different as they looked, chance included.
    """
    events = np.array([cause.tally.events.sum() for cause in causes])
    flips = np.array([[cause.tally.flips.sum()] for cause in causes])
    each, most = (np.array([getattr(cause, name) for cause in causes]) / flips for name in ("dose", "most"))
    seen, real = _differences(causes)
    return Estimate(
        value=_mean_share(events @ each, real),
        low=_mean_share(_gamma_end(events, each, TAIL), seen),
        high=_mean_share(_gamma_end(events, most, 1 - TAIL), np.ones(1)),
    )


def _mean_share(hazard: np.ndarray, relative: np.ndarray) -> float:
    return min(float(-np.expm1(-np.outer(hazard, relative)).mean(1) @ _NODE_WEIGHTS / 2), 1.0)


def _gamma_end(events: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """Bound a weighted sum of Poisson counts by a gamma distribution of its mean and variance. `weights` is [n, ages].

    The upper end allows for one more event of the heaviest kind, so it holds at zero events.
    """
    upper, heaviest = level > 0.5, weights.max(0)
    if not (upper or events.any()):
        return np.zeros_like(heaviest)
    mean, variance = (events @ (weights / heaviest) ** power + upper for power in (1, 2))
    return heaviest * gammaincinv(mean**2 / variance, level) * variance / mean


def _differences(causes: Sequence[Cause]) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's hazard over the mean: as seen, and with the variance that chance explains taken out."""
    hazards, noise = np.zeros((2, len(causes[0].tally.events)))
    for cause in causes:
        events, flips, dose = cause.tally.events, cause.tally.flips, cause.dose.mean()
        tried = np.maximum(flips, 1)
        rates = np.where(flips > 0, events / tried, events.sum() / flips.sum())
        hazards += dose * rates
        noise += dose**2 * rates * (1 - rates) / np.maximum(flips - 1, 1)
    if not np.ptp(hazards):
        return np.ones(1), np.ones(1)
    seen = hazards / hazards.mean()
    return seen, 1 + (seen - 1) * np.sqrt(max(1 - noise.mean() / hazards.var(ddof=1), 0))
