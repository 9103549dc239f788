from collections import Counter

import pytest
from torch import nn

from amhr.campaign.pools import find_causes
from amhr.campaign.upsets import UpsetSampler
from amhr.engine.layers import find_layers
from amhr.faults.fault import Place
from amhr.protect.tmr import TmrLinear


def test_every_stored_number_is_hit_alike_and_buffers_by_their_time():
    (layer,) = find_layers(nn.Sequential(TmrLinear(nn.Linear(2, 3), [1])))
    weight, bias = Place("weight", "0", 0, "weight"), Place("weight", "0", 0, "bias")
    read, written = Place("activation", "0"), Place("feature", "0")
    shapes = {weight: (3, 2), bias: (3,), read: (2,), written: (3,)}
    sampler = UpsetSampler(
        range(32), "element", 0, layers={"0": layer}, held={weight: 10, bias: 5, read: 9, written: 1}
    )

    faults = sampler.draw(shapes, "weight", 0, range(15_000))
    stored = {place: tensor.shape for place, tensor in layer.weights().items()}
    hits = Counter((fault.place, layer.locate(fault, stored[fault.place])) for fault in faults)
    assert list(hits.values()) == pytest.approx([1000] * 15, abs=110)
    assert {fault.bit for fault in faults} == set(range(32))
    buffers = Counter(fault.place for fault in sampler.draw(shapes, "activation", 0, range(2000)))
    assert buffers == pytest.approx({read: 1800, written: 200}, abs=50)


@pytest.mark.parametrize(
    ("harmful", "causes", "inferences"),
    [
        ([], [], 1),
        ([{5}], [[5]], 7),
        ([{0}, {1}, {7}], [[0], [1], [7]], 11),
        ([{4, 6}, {1}], [[1], [4, 5, 6, 7]], 9),
    ],
)
def test_halving_a_pool_finds_each_cause(harmful, causes, inferences):
    tried = []
    assert (
        find_causes(list(range(8)), lambda some: tried.append(some) or any(h <= set(some) for h in harmful)) == causes
    )
    assert len(tried) == inferences
