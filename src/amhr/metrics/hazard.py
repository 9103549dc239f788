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
    """Return the share of inferences with an error, over the images and over the time between two scrubs."""
    hazard = sum(cause.dose * cause.tally.events.sum() / cause.tally.flips.sum() for cause in causes)
    value = float(_over_time(np.outer(_relative_hazards(causes), hazard)).mean())
    return Estimate(value=value, low=min(_lower_end(causes), value), high=_upper_end(causes))


def _over_time(hazard: np.ndarray) -> np.ndarray:
    """Turn hazards, whose last axis is `AGES`, into spoiled shares."""
    return np.minimum(-np.expm1(-hazard) @ _NODE_WEIGHTS / 2, 1)


def _gamma_quantile(mean: np.ndarray, variance: np.ndarray, level: float) -> np.ndarray:
    """A gamma distribution bounds a weighted sum of Poisson counts, and a single count exactly."""
    return gammaincinv(mean**2 / variance, level) * variance / mean


def _upper_end(causes: Sequence[Cause]) -> float:
    """Take all images as alike, which gives the highest share, and allow for one more event of the heaviest kind."""
    events = np.array([cause.tally.events.sum() for cause in causes])
    weights = np.array([cause.most / cause.tally.flips.sum() for cause in causes])
    heaviest = weights.max(0)
    mean, variance = (events @ (weights / heaviest) ** power + 1 for power in (1, 2))
    return float(_over_time(heaviest * _gamma_quantile(mean, variance, 1 - TAIL)))


def _lower_end(causes: Sequence[Cause]) -> float:
    """Take the images as different as they looked, chance included. An event weighs what the share loses without it."""
    events = np.array([cause.tally.events for cause in causes])
    steps = np.array([np.outer(1 / np.maximum(cause.tally.flips, 1), cause.dose) for cause in causes])
    hazards = (events[..., None] * steps).sum(0)
    shares = _over_time(hazards)
    losses = shares - _over_time(np.maximum(hazards - steps, 0))
    total, variance = shares.sum(), (events * losses**2).sum()
    return float(_gamma_quantile(total, variance, TAIL) if variance else total) / len(shares)


def _relative_hazards(causes: Sequence[Cause]) -> np.ndarray:
    """Return each image's hazard over the mean, less the variance that chance explains."""
    hazards, noise = np.zeros((2, len(causes[0].tally.events)))
    for cause in causes:
        events, flips, dose = cause.tally.events, cause.tally.flips, cause.dose.mean()
        rates = np.where(flips > 0, events / np.maximum(flips, 1), events.sum() / flips.sum())
        hazards += dose * rates
        noise += dose**2 * rates * (1 - rates) / np.maximum(flips - 1, 1)
    if not np.ptp(hazards):
        return np.ones(1)
    return 1 + (hazards / hazards.mean() - 1) * np.sqrt(max(1 - noise.mean() / hazards.var(ddof=1), 0))
