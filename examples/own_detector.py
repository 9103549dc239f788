"""A detector that is not torchvision's, written to amhr's protocol. It finds bright spots in the synthetic scenes.

amhr inject examples/own_detector.py:build builtin:demo --site all --images 10
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

SIZE, STRIDE, BOX = 128, 4, 24


class SpotDetector(nn.Module):
    object_classes = 1
    image_shape = (SIZE, SIZE)

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 5, STRIDE, 2), nn.ReLU())
        self.score = nn.Conv2d(8, 1, 3, padding=1)

    def prepare(self, image: Tensor) -> Tensor:
        """RGB [3, H, W] in [0, 1] to the network's input, [1, C, h, w]."""
        return F.interpolate(image[None], self.image_shape, mode="bilinear")

    def trunk(self, batch: Tensor) -> tuple[Tensor, ...]:
        """All the work whose shapes and branches do not depend on the pixels."""
        return (self.score(self.body(batch)),)

    def decode(self, outputs: tuple[Tensor, ...], size: tuple[int, int]) -> dict[str, Tensor]:
        """The rest: boxes in the pixels of the image, whose height and width are `size`, and labels from 1."""
        heat = outputs[0][0, 0].sigmoid()
        scores, centres = heat[heat > 0.05], (heat > 0.05).nonzero().flip(1) * STRIDE
        boxes = torch.cat([centres - BOX / 2, centres + BOX / 2], 1) * torch.tensor(size[::-1] * 2) / SIZE
        kept = nms(boxes, scores, 0.2)
        return {"boxes": boxes[kept], "labels": torch.ones_like(kept), "scores": scores[kept]}


def build() -> SpotDetector:
    """A real factory would load trained weights here. These just add up brightness."""
    model = SpotDetector()
    for conv, total, bias in ((model.body[0], 1, -0.5), (model.score, 30, -3)):
        nn.init.constant_(conv.weight, total / conv.weight[0].numel())
        nn.init.constant_(conv.bias, bias)
    return model
