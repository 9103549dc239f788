import pytest
import torch
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

import amhr
from amhr.engine.exposure import Exposure
from amhr.engine.survey import survey
from amhr.search.placement import without_needless_guards
from tests.deploy.hardened import guards


class Pair(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.first, self.between, self.second = nn.Conv2d(3, 3, 1), between, nn.Conv2d(3, 3, 1)

    def trunk(self, x):
        y = self.first(x)
        return (self.second(self.between(y) if isinstance(self.between, nn.Module) else self.between(y, x)),)

    def decode(self, outputs, size):
        return {"boxes": outputs[0].flatten()[:4][None], "labels": torch.ones(1), "scores": torch.ones(1)}


@pytest.mark.parametrize(
    ("between", "layers", "needless"),
    [
        (nn.Sequential(nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.MaxPool2d(2)), (), True),
        (nn.Sequential(FrozenBatchNorm2d(3), nn.SiLU()), (), True),
        (nn.ReLU(), ["first"], False),
        (nn.ReLU6(), (), False),
        (nn.BatchNorm2d(3, track_running_stats=False), (), False),
        (nn.AvgPool2d(2), (), False),
        (nn.GroupNorm(1, 3), (), False),
        (lambda y, x: y + x, (), False),
        (lambda y, x: y.relu() / y.norm(dim=1, keepdim=True), (), False),
    ],
)
def test_an_output_guard_goes_only_where_a_wild_value_reaches_the_next_guard_as_it_is(between, layers, needless):
    detector, image = amhr.load_detector(Pair(between).eval()), torch.rand(3, 8, 8)
    exposure = Exposure(detector, survey(detector, image), layers, ("feature",))
    plan = without_needless_guards(guards(detector, [image], layers), exposure, image)
    assert (plan.layers["first"].output_guard is None) == needless
    assert all(each.input_guard for each in plan.layers.values())
    assert layers or plan.layers["second"].output_guard
