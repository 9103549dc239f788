"""The audit fails on each way of losing the protection, and on nothing else."""

import pytest
import torch
from torch import nn

import amhr
from amhr.deploy import building, tails
from amhr.deploy.runtimes import OnnxRuntime, OpenVino
from amhr.protect import guard, tmr
from tests import families
from tests.deploy.hardened import hardened

LAYER = "backbone.features.4"


@pytest.fixture
def fails(scenes, detector, tmp_path):
    model = hardened(detector, scenes, {LAYER: range(32)}, ["backbone.features.7"])

    def check(cause):
        with pytest.raises(amhr.InputError, match=f"audit failed in .*{cause}"):
            amhr.export(model, tmp_path / "model.onnx", trunk=True, runtime="onnxruntime")
        assert not list(tmp_path.iterdir())

    return check


@pytest.mark.parametrize("runtime", [OnnxRuntime, OpenVino])
def test_naive_tmr_that_the_optimiser_merges(fails, monkeypatch, runtime):
    families.require(runtime.name)

    def three_equal_layers(self, x):
        weight = self.weight
        return tmr.vote(*(nn.functional.conv2d(x, weight, padding=1) for _ in range(3)))

    monkeypatch.setattr(tmr.Tmr, "forward", three_equal_layers)
    monkeypatch.setattr(building, "open_runtimes", lambda _: [runtime()])
    fails(f"{runtime.name}.*replicas of {LAYER} are merged: it computes with 4,608 weights, not 13,824")


def test_a_voter_that_passes_nan(fails, monkeypatch):
    monkeypatch.setattr(tmr, "vote", lambda a, b, c: torch.where((a - b).abs() < (a - c).abs(), b, c))
    fails(f"voter of {LAYER} let a flip in replica 2 through .nan")


def test_no_voter(fails, monkeypatch):
    monkeypatch.setattr(tmr, "vote", lambda a, b, c: (a + b + c) / 3)
    fails(f"voter of {LAYER} is gone")


def test_a_guard_that_passes_nan(fails, monkeypatch):
    monkeypatch.setattr(guard, "inside", lambda x, low, high: ~((x < low) | (x > high)))
    fails("let a value outside its range through .nan")


def test_a_guard_that_the_exporter_drops(fails, monkeypatch):
    monkeypatch.setattr(guard.Guard, "forward", lambda _, x: x)
    fails("guard backbone.features.7.input_guard is gone, and 1 more")


def test_another_function_than_the_verified_one(fails, monkeypatch):
    monkeypatch.setattr(
        tmr, "vote", lambda a, b, c: torch.where(a == b, b, c) * (1.1 if torch.compiler.is_compiling() else 1)
    )
    fails("without a fault, an output of the trunk differs from PyTorch's")


def test_wrong_boxes_from_a_detector_that_is_sure_of_nothing(detector, tmp_path, monkeypatch):
    for head in detector.model.head.classification_head.module_list:
        head.weight.data /= 1000
        head.bias.data[:] = torch.tensor([1.0, 0, 0, 0]).repeat(len(head.bias) // 4)
    assert not amhr.export(detector, tmp_path / "model.onnx", runtime="onnxruntime").audits[0].idle
    monkeypatch.setattr(tails.Frame, "clip", lambda _, boxes: boxes / 10)
    with pytest.raises(amhr.InputError, match="other objects"):
        amhr.export(detector, tmp_path / "model.onnx", runtime="onnxruntime")


class Unusual(nn.Module):
    """A normed weight, a parameter with two names, a repeated call, and outputs that are empty, masked or a guard's."""

    def __init__(self):
        super().__init__()
        self.normed, self.last = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)), nn.Conv2d(4, 4, 1)
        self.gain = self.same = nn.Parameter(torch.tensor(1.2345678))

    def trunk(self, x):
        y = self.normed(x * self.gain * self.same)
        return y[:0], self.last(y), self.last(y).masked_fill(torch.arange(y.shape[-1]) < 2, -torch.inf)

    def decode(self, outputs, size):
        return {"boxes": outputs[1].flatten()[:4][None], "labels": torch.ones(1), "scores": torch.ones(1)}


def test_an_unusual_model_passes_whole_and_is_left_as_it_was(scenes, tmp_path, monkeypatch):
    torch.manual_seed(0)
    model = hardened(amhr.load_detector(Unusual().eval()), scenes, {"last": [1]})
    result = amhr.export(model, tmp_path / "model.onnx", dtype="float16", size=64)
    assert (result.left_out, len(result.outputs)) == ([], 2)
    assert all((each.guards, each.voters) == (6, 2) for each in result.audits)
    assert model.model.same is model.model.gain
    assert torch.equal(model.model.same, torch.tensor(1.2345678))
    monkeypatch.setattr(guard.Guard, "forward", lambda _, x: x)
    with pytest.raises(amhr.InputError, match=r"normed\.input_guard is gone"):
        amhr.export(model, tmp_path / "model.onnx", size=64)
