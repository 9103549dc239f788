"""The audit fails on each way of losing the protection."""

import pytest
import torch
from torch import nn

import amhr
from amhr.deploy import building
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
    fails(f"{runtime.name}.*replicas of {LAYER} are merged: it computes with 4,608 weights, and needs 13,824")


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
