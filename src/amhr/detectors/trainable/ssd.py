"""torchvision's SSD on a VGG or on MobileNetV2."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD, SSDFeatureExtractorVGG
from torchvision.ops import Conv2dNormActivation

from amhr.detectors.trainable.blueprint import Blueprint

_SIX_LEVELS_FROM = 300
_WIDTH = 256


def ssd_vgg(network: Any, blueprint: Blueprint) -> SSD:
    body = SSDFeatureExtractorVGG(network.features, highres=False)
    if blueprint.size < _SIX_LEVELS_FROM:
        del body.extra[-2:]  # these have no padding, and would find too small a map
    body.out_channels = [512, 1024, 512, 256, 256, 256][: len(body.extra) + 1]
    return _ssd(body, blueprint, smallest=24, ratios=[[2], [2, 3], [2, 3], [2, 3], [2], [2]])


def ssd_mobilenet(network: Any, blueprint: Blueprint) -> SSD:
    # At a stride of 16, few default boxes overlap a small object by half.
    model = _ssd(MobileNetLevels(network), blueprint, smallest=26, ratios=[[2, 3]] * 3 + [[2]] * 2, iou=0.4)
    for layer in model.head.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.005)
    return model


class MobileNetLevels(nn.Module):
    """Five levels, from stride 16. The last three have no batch norm, whose statistics need more than a few values."""

    out_channels = (_WIDTH,) * 5

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.features = nn.Sequential(network.conv_stem, network.bn1, *network.blocks[:5])
        # MobileNetV2's blocks end in a narrow linear layer, from which a head alone tells little. Its own last layer
        # is so wide that each of AdamW's steps would throw a head's scores about.
        self.widen = Conv2dNormActivation(96, _WIDTH)
        top = nn.Sequential(*network.blocks[5:], Conv2dNormActivation(320, _WIDTH))
        self.extra = nn.ModuleList([top, _halving(), _halving(), _halving()])

    def forward(self, batch: Tensor) -> dict[str, Tensor]:
        batch = self.features(batch)
        levels = [self.widen(batch)]
        for block in self.extra:
            levels.append(batch := block(batch))
        return {str(number): level for number, level in enumerate(levels)}


def _halving() -> nn.Module:
    middle = _WIDTH // 2
    return nn.Sequential(nn.Conv2d(_WIDTH, middle, 1), nn.ReLU(), nn.Conv2d(middle, _WIDTH, 3, 2, 1), nn.ReLU())


def _ssd(body: Any, blueprint: Blueprint, smallest: int, ratios: Sequence[list[int]], iou: float = 0.5) -> SSD:
    """Default boxes start at `smallest` pixels and double with the stride, but never outgrow SSD's even spacing."""
    count, size = len(body.out_channels), blueprint.size
    scales = np.minimum(smallest * 2.0 ** np.arange(count + 1) / size, np.linspace(0.2, 1.05, count + 1))
    anchors = DefaultBoxGenerator(ratios[:count], scales=scales.tolist())
    classes, mean, std = len(blueprint.classes) + 1, list(blueprint.mean), list(blueprint.std)
    return SSD(body, anchors, (size, size), classes, mean, std, iou_thresh=iou)


def zoom(height: int, width: int, size: int) -> tuple[float, float]:
    return size / height, size / width
