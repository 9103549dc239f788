"""Each ranking, on networks whose answer is known."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn

from amhr.engine.exposure import Exposure
from amhr.engine.survey import survey
from amhr.faults.formats import flip
from amhr.faults.sampling import Sampler
from amhr.search.ranges import calibrate_guards
from amhr.search.ranking import entropies, saliencies, sample_outputs
from amhr.search.risk import estimate_risk
from tests.engine.oracle import Net, raw


def conv(weights, bias=None):
    weights = torch.tensor(weights, dtype=torch.float32)
    layer = nn.Conv2d(weights.shape[1], len(weights), 1, bias=bias is not None).requires_grad_(False)
    layer.weight.copy_(weights[:, :, None, None])
    if bias is not None:
        layer.bias.copy_(torch.tensor(bias))
    return layer


def exposed(first, second):
    detector = raw(Net(lambda x, a, b: b(a(x).relu_()), first, second))
    return Exposure(detector, survey(detector, torch.ones(1, 8, 8)), (), ["feature"])


@pytest.fixture
def images():
    return list(torch.rand(20, 1, 8, 8, generator=torch.Generator().manual_seed(0)))


def test_hessian_weighs_a_kernel_by_what_the_outputs_make_of_it():
    exposure = exposed(conv([[1], [2], [-5], [3]]), conv([[3, 1, 1, 0]]))
    scores = saliencies(exposure, [torch.ones(1, 8, 8)])
    assert scores["parts.0"].tolist() == [64 * 9, 64 * 4, 0, 0]  # the third is cut off, and the fourth is not read
    assert scores["parts.1"].tolist() == [64 * 25]


def test_entropy_is_that_of_the_kernels_outputs(images):
    scores = entropies(exposed(conv([[0], [1], [0.25]]), conv([[1, 1, 1]])), images)
    assert scores["parts.0"] == pytest.approx(np.log([1, 64, 16]), abs=0.1)


def test_measured_risk_carries_over_to_kernels_that_had_no_trial(images):
    """Only flips that explode upwards do harm, and all trials hit kernel 0, half of whose outputs are positive."""
    exposure = exposed(conv([[1], [1], [1], [1]], [-0.5, -0.25, -2, 0]), conv([[1] * 4]))
    outputs = {"parts.0": sample_outputs(exposure, images)["parts.0"]}
    before = outputs["parts.0"][0]
    after = flip(before, 1 << 30, "float32")
    same = {
        "site": "feature",
        "layer": "parts.0",
        "call": 0,
        "index": [0, 0, 0],
        "bit": 30,
        "replica": 0,
        "adjacent": 1,
    }
    trials = pa.Table.from_pylist([same | {"before": a, "after": b} for a, b in zip(before, after, strict=True)])
    risk = estimate_risk(exposure, outputs, Sampler(range(30, 31), "layer", 0), trials, (after > 100) * 1.0)["parts.0"]
    assert (risk / risk[3])[[0, 1, 3]] == pytest.approx([0.5, 0.75, 1], abs=0.07)


def test_guards_are_two_sided_unless_the_tensor_is_rectified():
    image = torch.tensor([[[-1.0, 3.0]]])
    plan = calibrate_guards(exposed(conv([[1], [0]]), conv([[1, 1]])), [image])
    assert dict(plan.layers["parts.0"].input_guard) == {"low": [-3], "high": [5], "typical": [1]}
    # The silent channel gets a margin from the other's width.
    assert dict(plan.layers["parts.1"].input_guard) == {"low": [0, 0], "high": [4.5, 0.75], "typical": [1.5, 0]}
