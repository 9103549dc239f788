"""The small SSD that ships with the package, for the synthetic scenes."""

from itertools import pairwise
from pathlib import Path

from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD

from amhr.data import scenes

DEMO_WEIGHTS = Path(__file__).with_suffix(".safetensors")


class DemoBackbone(nn.Module):
    out_channels = (96, 96)

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *_convolutions(3, 16),
            nn.MaxPool2d(2),
            *_convolutions(16, 32, 32),
            nn.MaxPool2d(2),
            *_convolutions(32, 64, 64),
            nn.MaxPool2d(2),
            *_convolutions(64, 96, 96),
        )
        self.extra = nn.Sequential(nn.MaxPool2d(2), *_convolutions(96, 96))

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        fine = self.features(image)
        return {"fine": fine, "coarse": self.extra(fine)}


def _convolutions(*widths: int) -> list[nn.Module]:
    return [
        module
        for inputs, outputs in pairwise(widths)
        for module in (nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
    ]


def demo_ssd(classes: int = len(scenes.CLASSES) + 1) -> SSD:
    """Return the untrained architecture. `classes` counts the background."""
    anchors = DefaultBoxGenerator([[2], [2]], scales=[0.13, 0.24, 0.36])
    return SSD(DemoBackbone(), anchors, (scenes.SIZE, scenes.SIZE), classes)
