import numpy as np
import pytest
from scipy.stats import binomtest

from amhr.metrics.intervals import Rate, Reduction, rate_across_images


@pytest.mark.parametrize(("count", "trials"), [(0, 1), (0, 3000), (1, 10), (58, 1000), (7, 7)])
def test_the_interval_is_the_exact_binomial_one(count, trials):
    rate = Rate.of(count, trials)
    assert (rate.low, rate.high) == pytest.approx(binomtest(count, trials).proportion_ci(method="exact"))
    assert rate.high > 0


def test_a_reduction_is_never_infinite():
    before, after = Rate.of(100, 1000), Rate.of(0, 1000)
    assert Reduction.between(before, after) == Reduction(factor=None, low=before.low / after.high)
    assert Reduction.between(before, Rate.of(25, 1000)).factor == 4


def test_the_bootstrap_widens_when_a_few_images_hold_all_the_events():
    trials = np.full(50, 100)
    even = rate_across_images(np.full(50, 2), trials)
    uneven = rate_across_images(np.array([50, 50] + [0] * 48), trials)
    assert (even.low, even.high) == (0.02, 0.02)
    assert uneven.low < 0.005 < 0.04 < uneven.high
    assert rate_across_images(np.array([19] + [0] * 49), trials) is None
