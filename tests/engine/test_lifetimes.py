import pytest
import torch
from torch import nn

from amhr.detectors.adapters import as_detector
from amhr.engine.layers import find_layers
from amhr.engine.lifetimes import watch_lifetimes
from amhr.protect.apply import apply_plan
from amhr.protect.plan import Plan

MAP = 3 * 4 * 4


class Three(nn.Module):
    """Three layers of equal FLOPs, whose maps have one size."""

    def __init__(self, wiring):
        super().__init__()
        self.a, self.b, self.c = (nn.Conv2d(3, 3, 1) for _ in range(3))
        self.wiring = wiring

    def forward(self, images):
        self.wiring(self, images[0][None])
        return [{"boxes": torch.zeros(0, 4), "labels": torch.zeros(0).long(), "scores": torch.zeros(0)}]


def thirds(wiring, plan=None, parts=3):
    """Return each place's time and the total, in maps held for one part of the inference."""
    model = Three(wiring)
    lifetimes = watch_lifetimes(as_detector(model), torch.rand(3, 4, 4))
    layers = find_layers(apply_plan(model, Plan.of({"layers": plan or {}})))
    held = lifetimes.occupancy({layer.path: layer for layer in layers})
    names = {f"{'out' if at.site == 'feature' else 'in'} {at.layer}{at.call or ''}": n for at, n in held.places.items()}
    return {name: round(parts * n / MAP, 6) for name, n in (names | {"total": held.total}).items()}


def shape_only(m, x):
    first = m.a(x)
    return m.c(m.b(first)).view(first.shape)


CHAIN = {"in a": 1, "out a": 1, "in b": 1, "out b": 1, "in c": 1, "out c": 1, "total": 6}


@pytest.mark.parametrize(
    ("wiring", "changes"),
    [
        pytest.param(lambda m, x: m.c(m.b(m.a(x).relu()).relu()), {}, id="chain"),
        pytest.param(lambda m, x: m.c(m.b(m.a(x).relu_())[:].relu_()), {}, id="in place"),
        pytest.param(shape_only, {}, id="asking for a shape"),
        pytest.param(lambda m, x: m.c(m.b(m.a(x))) + x, {"in a": 3, "total": 8}, id="skip connection"),
        pytest.param(lambda m, x: (m.a(x), m.b(x), m.c(x)), {}, id="three readers"),
        pytest.param(lambda m, x: (m.b(m.a(x)), m.c(x)), {"in c": 2, "total": 7}, id="a late reader"),
        pytest.param(lambda m, x: m.a(x) + m.c(m.b(x)), {"total": 8}, id="an output that waits"),
    ],
)
def test_each_buffer_counts_once_for_as_long_as_it_lives(wiring, changes):
    assert thirds(wiring) == CHAIN | changes


def test_a_module_on_several_levels_has_a_place_for_each_call():
    assert thirds(lambda m, x: m.a(m.a(m.a(x)))).keys() == {
        "total",
        *(f"{s} a{n}" for s in ("in", "out") for n in ("", 1, 2)),
    }


def test_replicas_make_a_call_longer_and_its_output_larger():
    held = thirds(lambda m, x: m.c(m.b(m.a(x))), {"b": {"tmr": [0, 1, 2]}}, parts=5)
    assert held == CHAIN | {"in b": 3, "out b": 9, "total": 16}
