import math

import numpy as np
import pytest

from amhr.metrics.hazard import AGES, Tally, jointly, singly, spoiled_share


def tally(events, flips):
    events = np.atleast_1d(events).astype(float)
    return Tally(events, np.full(len(events), float(flips)))


def building_up(hazard):
    return 1 + np.expm1(-hazard) / hazard


@pytest.mark.parametrize("flips", [1e-4, 1, 100, 1e4])
def test_flips_that_build_up_spoil_the_mean_of_a_rising_share(flips):
    share = spoiled_share([singly(tally(20, 1000), flips * AGES)])
    assert share.value == pytest.approx(building_up(0.02 * flips), rel=1e-6)
    assert share.low < share.value < share.high <= 1


def test_without_events_the_upper_end_is_poissons():
    share = spoiled_share([singly(tally([0, 0], 500), 1e-6)])
    assert (share.value, share.low) == (0, 0)
    assert share.high == pytest.approx(-math.log(0.025) / 1000 * 1e-6)


def test_an_image_that_nothing_harms_keeps_the_share_from_reaching_one():
    share = spoiled_share([singly(tally([300, 300, 0, 0], 1000), 1e3 * AGES)])
    assert share.low == pytest.approx(0.5, abs=0.01)
    assert share.value == pytest.approx(0.5, abs=0.1)


def test_differences_that_chance_explains_leave_the_estimate_alone():
    share = spoiled_share([singly(tally([1, 0, 0, 2, 0, 1, 1, 0], 100), 800 * AGES)])
    assert share.value == pytest.approx(building_up(5))


def test_joint_errors_grow_with_the_pairs_and_are_bounded_as_single_ones():
    one, ten = (spoiled_share([jointly(tally(9, 1e6), flips * AGES, 256)]) for flips in (1, 10))
    assert ten.value / one.value == pytest.approx(100, rel=1e-3)
    assert one.value == pytest.approx(9e-6 / 255 / 3, rel=1e-3)
    assert one.high == pytest.approx(spoiled_share([singly(tally(9, 1e6), AGES)]).high)


@pytest.mark.parametrize("rate", [1e-5, 3e-4, 2e-3, 0.05])
@pytest.mark.parametrize("flips", [0.5, 200])
def test_the_interval_covers_the_truth_on_unlike_images(rate, flips):
    rng = np.random.default_rng(0)
    rates = rate * rng.gamma(0.5, 2, 20)
    truth = np.mean(1 - math.exp(-0.02 * 0.01) * (1 - building_up(rates * flips)))
    shares = [
        spoiled_share(
            [
                singly(tally(rng.binomial(500, rates), 500), flips * AGES),
                singly(tally(rng.binomial(50, 0.01, 20), 50), 0.02),
            ]
        )
        for _ in range(300)
    ]
    assert np.mean([each.low <= truth <= each.high for each in shares]) >= 0.94
