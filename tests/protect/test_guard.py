import copy
import pickle
from math import inf, nan

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import amhr
from amhr.protect.apply import apply_plan
from amhr.protect.guard import screen

RANGES = {"low": [-1, 0], "high": [1, 4], "typical": [0.25, 2]}


def guarded(layer, **sides):
    return apply_plan(nn.Sequential(layer), amhr.Plan(layers={"0": sides}))


def identity():
    layer = nn.Linear(2, 2, bias=False)
    nn.init.eye_(layer.weight)
    return layer


@pytest.mark.parametrize("wrong", [nan, inf, -inf, 3e38, -3e38, 4.5, -1.5])
def test_a_value_out_of_range_becomes_its_channels_typical_one(wrong):
    model = guarded(identity(), input_guard=RANGES)
    x = torch.tensor([[wrong, 4], [-1, wrong], [1, 0]])
    expected = [[0.25, 4], [-1, 2], [1, 0]]
    assert model(x).tolist() == model[0](input=x).tolist() == expected
    assert torch.export.export(model, (x,)).module()(x).tolist() == expected


@given(st.integers(0, 40), st.sampled_from([(32,), (5, 32), (2, 32, 3, 4), (32, 3, 4), (0, 32, 3, 4)]))
def test_screening_equals_the_plain_formula_and_leaves_its_input(outliers, shape):
    torch.manual_seed(outliers)
    x = torch.randn(shape).clamp(-2, 2)
    if x.numel():
        x.view(-1)[torch.randint(x.numel(), (outliers,))] = torch.tensor([nan, 9, -inf, -9] * 10)[:outliers]
    high = 3 + torch.rand(32).view(-1, *[1, 1] * (len(shape) > 2))
    inside, kept = x.abs() <= high, x.clone()
    result, replaced = screen(x, -high, high, high / 2)
    assert torch.equal(result, torch.where(inside, x, high / 2))
    assert replaced == (~inside).sum()
    torch.testing.assert_close(x, kept, equal_nan=True)


def test_each_guard_counts_its_firings():
    model = guarded(identity(), input_guard=RANGES, output_guard=RANGES)
    for x in ([[9.0, 9.0], [0, nan]], [[0.0, 0.0]], [[0.0, 5.0]]):
        model(torch.tensor(x))
    assert amhr.guard_counts(model, reset=True) == {"0.input_guard": (2, 4), "0.output_guard": (0, 0)}
    model[0].weight.data[0, 0] = 1e30
    assert model(torch.ones(1, 2)).tolist() == [[0.25, 1]]
    assert amhr.guard_counts(model) == {"0.input_guard": (0, 0), "0.output_guard": (1, 1)}


def test_a_bound_that_became_nan_costs_its_own_channel_alone():
    model = guarded(identity(), input_guard=RANGES)
    model[0].input_guard.high.view(torch.int32)[0] ^= 0x40400000
    assert model[0].input_guard.high[0].isnan()
    assert model(torch.tensor([[0.5, 1]])).tolist() == [[0.25, 1]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_its_own_guards_and_scrub(clone):
    plan = amhr.Plan(layers={"0": {"tmr": [1], "input_guard": RANGES}}, check_words=True)
    model = apply_plan(nn.Sequential(identity()), plan)
    twin = clone(model)
    twin[0].input_guard.typical.view(torch.int32)[0] ^= 1 << 23
    assert twin(torch.tensor([[nan, 1]])).tolist() == [[0.125, 1]]
    assert (len(twin.scrub().repaired), len(model.scrub().repaired)) == (1, 0)
    assert amhr.guard_counts(model) == {"0.input_guard": (0, 0)}


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [
        ({"low": [0], "high": [1], "typical": [0]}, "has 1 channels, not 2"),
        (RANGES | {"high": [1]}, "one value each"),
        (RANGES | {"typical": [5, 2]}, "low ≤ typical ≤ high"),
        (RANGES | {"low": [nan, 0]}, "finite"),
    ],
)
def test_wrong_ranges_are_refused(ranges, cause):
    with pytest.raises(amhr.InputError, match=cause):
        apply_plan(nn.Sequential(identity()), amhr.Plan.of({"layers": {"0": {"output_guard": ranges}}}))
