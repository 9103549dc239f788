import numpy as np
import pytest

from amhr.metrics.intervals import Rate
from amhr.metrics.stopping import is_precise, next_total


@pytest.mark.parametrize(("truth", "precision"), [(0.0005, 0.002), (0.0045, 0.002), (0.02, 0.005), (0.3, 0.03)])
def test_the_interval_still_covers_the_truth_after_stopping_early(truth, precision):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(3000):
        done, events, rate = 0, 0, None
        while (total := next_total(done, rate, precision, whole_round=50, limit=10**7)) > done:
            events += rng.binomial(total - done, truth)
            done, rate = total, Rate.of(events, total)
        assert is_precise(rate, precision) and done % 50 == 0
        covered += rate.low <= truth <= rate.high
    assert covered / 3000 >= 0.94


def test_it_never_passes_the_limit():
    assert next_total(0, None, 1e-300, 7, limit=100) == 100
    assert next_total(100, Rate.of(50, 100), 0.001, 7, limit=100) == 100
