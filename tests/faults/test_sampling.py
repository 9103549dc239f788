from collections import Counter
from dataclasses import replace

import pytest
from scipy.stats import chisquare

from amhr.faults.fault import Place
from amhr.faults.sampling import Sampler

SHAPES = {
    Place("feature", "a", 0): (2, 3, 5),
    Place("feature", "shared", 0): (2, 2, 2),
    Place("feature", "shared", 1): (2, 1, 1),
}
SAMPLER = Sampler(range(23, 31), "layer", seed=0)


@pytest.mark.parametrize(("sampling", "shares"), [("element", [0.75, 0.2, 0.05]), ("layer", [0.5, 0.4, 0.1])])
def test_outputs_are_hit_in_the_stated_shares(sampling, shares):
    hits = Counter(
        fault.place for fault in replace(SAMPLER, sampling=sampling).draw(SHAPES, "feature", 0, range(20_000))
    )
    assert [hits[output] / 20_000 for output in SHAPES] == pytest.approx(shares, abs=0.01)


def test_every_element_bit_and_replica_is_equally_likely():
    faults = replace(SAMPLER, sampling="element").draw(SHAPES, "feature", 0, range(30_000))
    cells = Counter((fault.place, fault.index, fault.bit, fault.replica) for fault in faults)
    assert len(cells) == 40 * 8 * 3
    assert chisquare(list(cells.values())).pvalue > 0.01


def test_a_fault_does_not_depend_on_how_the_trials_are_batched():
    whole = SAMPLER.draw(SHAPES, "feature", 3, range(50))
    assert SAMPLER.draw(SHAPES, "feature", 3, range(17)) + SAMPLER.draw(SHAPES, "feature", 3, range(17, 50)) == whole


def test_seed_stream_and_image_each_give_fresh_faults():
    draws = [
        tuple(sampler.draw(SHAPES, "feature", image, range(20)))
        for sampler, image in [
            (SAMPLER, 0),
            (SAMPLER, 1),
            (replace(SAMPLER, seed=1), 0),
            (replace(SAMPLER, stream=1), 0),
        ]
    ]
    assert len(set(draws)) == 4
