"""What each site means, on networks small enough to work out by hand."""

import pytest
import torch
from torch import nn

import amhr
from amhr.faults.fault import Fault, Place
from tests.engine.oracle import Net, engines, raw

SIGN = 31
IMAGE = torch.tensor([[[1.0, 2.0]]])


def times(factor, bias=None):
    conv = nn.Conv2d(1, 1, 1, bias=bias is not None)
    nn.init.constant_(conv.weight, factor)
    if bias is not None:
        nn.init.constant_(conv.bias, bias)
    return conv


@pytest.fixture(params=[0, 1], ids=["fast", "reference"])
def visit(request):
    return lambda net, dtype="float32": engines(raw(net), IMAGE, dtype)[request.param].visit(IMAGE)


def outputs(visited, *place, index=(0, 0, 0), bit=SIGN, adjacent=1):
    (outcome,) = visited.run([Fault(Place(*place), index, bit, adjacent=adjacent)])
    return [each.flatten().tolist() for each in outcome.detections.outputs]


def test_a_transient_fault_fires_in_one_call_and_a_weight_fault_in_all(visit):
    visited = visit(Net(lambda x, head: (head(x), head(x * 10)), times(3, bias=1)))
    assert outputs(visited, "feature", "parts.0", 1) == [[4, 7], [-31, 61]]
    assert outputs(visited, "activation", "parts.0", 1) == [[4, 7], [-29, 61]]
    assert outputs(visited, "weight", "parts.0", 0, "weight", index=(0, 0, 0, 0)) == [[-2, -5], [-29, -59]]
    assert outputs(visited, "weight", "parts.0", 0, "bias", index=(0,)) == [[2, 5], [29, 59]]


def test_a_feature_fault_comes_before_the_activation_and_an_activation_fault_after(visit):
    visited = visit(Net(lambda x, a, b: b(a(x).relu_()), times(3), times(5)))
    assert outputs(visited, "feature", "parts.0") == [[0, 30]]
    assert outputs(visited, "activation", "parts.1") == [[-15, 30]]


def test_an_activation_fault_reaches_every_later_reader_and_is_counted_once(visit):
    def branches(x, a, b, c):
        y = a(x)
        early = y + 100
        return early, b(y), c(y), y + 100

    visited = visit(Net(branches, times(1), times(2), times(3)))
    assert outputs(visited, "activation", "parts.1") == [[101, 102], [-2, 4], [-3, 6], [99, 102]]
    assert [place.layer for place in visited.shapes if place.site == "activation"] == ["parts.0", "parts.1"]


def test_a_tensor_changed_in_place_is_a_new_buffer(visit):
    visited = visit(Net(lambda x, a, b, c: (b(y := a(x)), c(y.add_(1))), times(1), times(2), times(3)))
    assert sum(place.site == "activation" for place in visited.shapes) == 3
    assert outputs(visited, "activation", "parts.1") == [[-2, 4], [0, 9]]


def test_a_fault_in_the_image_or_in_a_kept_tensor_lasts_one_inference(visit):
    net = Net(lambda x, a, b, table: (a(x), b(table.weight[None, None])), times(1), times(1), nn.Embedding(1, 2))
    nn.init.ones_(net.parts[2].weight)
    visited = visit(net)
    assert outputs(visited, "activation", "parts.0") == [[-1, 2], [1, 1]]
    assert outputs(visited, "activation", "parts.1") == [[1, 2], [-1, 1]]
    assert outputs(visited, "feature", "parts.0", index=(0, 0, 1)) == [[1, -2], [1, 1]]
    assert IMAGE.tolist() == [[[1, 2]]]


def test_a_layers_batch_norm_is_among_its_weights(visit):
    visited = visit(Net(lambda x, a, norm: norm(a(x)), times(3), nn.BatchNorm2d(1, eps=1e-12)))
    names = [place.parameter for place in visited.shapes if place.site == "weight"]
    assert names == ["weight", "parts.1.weight", "parts.1.bias", "parts.1.running_mean", "parts.1.running_var"]
    assert outputs(visited, "weight", "parts.0", 0, "parts.1.running_var", index=(0,), bit=24) == [[6, 12]]


def test_tied_weights_are_one_tensor(visit):
    a, b = times(2), times(2)
    b.weight = a.weight
    visited = visit(Net(lambda x, a, b: (a(x), b(x)), a, b))
    assert sum(place.site == "weight" for place in visited.shapes) == 1
    assert outputs(visited, "weight", "parts.0", 0, "weight", index=(0, 0, 0, 0)) == [[-2, -4], [-2, -4]]


def test_adjacent_bits_flip_together(visit):
    assert outputs(visit(Net(lambda x, a: a(x), times(1))), "feature", "parts.0", bit=21, adjacent=2) == [[1.75, 2]]


def test_an_int8_flip_is_in_twos_complement_at_the_calibrated_scale(visit):
    # The largest output is 6, so a step is 1/16, and the sign bit weighs −8.
    visited = visit(Net(lambda x, a: a(x), times(3)), "int8")
    assert outputs(visited, "feature", "parts.0", bit=7) == [[-5, 6]]
    assert outputs(visited, "feature", "parts.0", bit=0) == [[3.0625, 6]]


def test_many_faults_add_up_and_two_equal_ones_cancel(visit):
    visited = visit(Net(lambda x, a: a(x), times(3)))
    weight = Fault(Place("weight", "parts.0", 0, "weight"), (0, 0, 0, 0), SIGN)
    feature = Fault(Place("feature", "parts.0"), (0, 0, 1), SIGN)
    assert visited.run_together([weight, feature]).outputs[0].flatten().tolist() == [-3, 6]
    assert visited.run_together([weight, weight]).outputs[0].flatten().tolist() == [3, 6]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault(Place("feature", "parts.0"), (1, 0, 0), 30), "outside the output"),
        (Fault(Place("activation", "parts.0"), (0, -1, 0), 30), "outside the input"),
        (Fault(Place("feature", "parts.0"), (0, 0), 30), "outside the output"),
        (Fault(Place("weight", "parts.0", 0, "weight"), (0, 0, 0, 1), 30), "outside weight"),
        (Fault(Place("weight", "parts.0", 0, "bias"), (0,), 30), r"parameters are \['weight'\]"),
        (Fault(Place("feature", "parts.0"), (0, 0, 0), 32), "bits from 0 to 31"),
        (Fault(Place("feature", "parts.0"), (0, 0, 0), 31, adjacent=2), "bits from 0 to 31"),
        (Fault(Place("feature", "parts.0", 1), (0, 0, 0), 30), "cannot fire"),
    ],
)
def test_a_fault_that_cannot_exist_is_an_error(visit, fault, cause):
    with pytest.raises(amhr.InputError, match=cause):
        visit(Net(lambda x, a: a(x), times(3))).run([fault])
