"""Decide how many trials a requested precision needs."""

import math

from amhr.metrics.intervals import TAIL, Rate

_LEAST_GROWTH = 1.25
"""Each look at the rate is a chance to stop on a lucky value, and costs a fault-free pass over the images."""


def is_precise(rate: Rate, precision: float) -> bool:
    return (rate.high - rate.low) / 2 <= precision


def next_total(done: int, rate: Rate | None, precision: float, whole_round: int, limit: int) -> int:
    """Return the trials to have run at the next look, given the `rate` in those `done`. It is `done` to stop."""
    if rate is None:
        wanted = -math.log(TAIL) / (2 * precision)  # enough if no event is seen
    elif is_precise(rate, precision):
        return done
    else:
        wanted = done * max(((rate.high - rate.low) / 2 / precision) ** 2, _LEAST_GROWTH)
    return min(math.ceil(min(wanted, limit) / whole_round) * whole_round, limit)
