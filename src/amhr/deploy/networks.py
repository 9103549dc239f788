"""The two forms in which a detector is exported: whole, or only its trunk."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad
from torchvision.models.detection import FCOS, FasterRCNN, RetinaNet
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.detection.ssd import SSD
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign

from amhr.deploy import tails
from amhr.detectors.detector import SplitDetector

_TAILS: dict[type, tails.Tail] = {
    SSD: tails.ssd,
    RetinaNet: tails.retinanet,
    FCOS: tails.fcos,
    FasterRCNN: tails.faster_rcnn,
}
_STOCK = {
    "transform": GeneralizedRCNNTransform,
    "rpn": RegionProposalNetwork,
    "roi_heads": RoIHeads,
    "roi_heads.box_roi_pool": MultiScaleRoIAlign,
}


def why_not_whole(model: nn.Module) -> str | None:
    """The export rewrites what these modules do around their children, so it would lose any change to them."""
    family = next((each for each in _TAILS if isinstance(model, each)), None)
    if family is None:
        return "only torchvision's SSD, SSDlite, RetinaNet, FCOS and Faster R-CNN are exported whole"
    modules = dict(model.named_modules())
    for path, kind in {"": family, **_STOCK}.items():
        if path in modules and not _is_stock(modules[path], kind):
            return f"{path or 'the model'} has code or hooks of its own"
    return None


def _is_stock(module: nn.Module, kind: type) -> bool:
    methods = (name for name in dir(kind) if callable(getattr(kind, name)) and not name.startswith("__"))
    same = all(getattr(type(module), name) is getattr(kind, name) and name not in vars(module) for name in methods)
    return same and not (module._forward_hooks or module._forward_pre_hooks)


class Network(nn.Module):
    """A trunk that takes and gives float32, while its layers run in `dtype`. It shares the detector's weights.

    It returns the file's outputs, which `names` names, and then the trunk's raw ones if those are not the same.
    """

    def __init__(self, detector: SplitDetector, dtype: torch.dtype, raw: list[int]) -> None:
        """`raw` are the places of those among the trunk's outputs that hold values. Others only stand for a size."""
        super().__init__()
        self.model: Any = detector.model
        self.names = tuple(f"output_{number}" for number in range(len(raw)))
        self._detector, self._dtype, self._raw, self._trunk = detector, dtype, raw, detector.trunk().forward

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return self._values(self._trunk(image.to(self._dtype, copy=True)))

    def _values(self, outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(outputs[at].float() for at in self._raw)


class WholeNetwork(Network):
    """Also prepares the image, and turns the trunk's outputs into detections."""

    def __init__(
        self, detector: SplitDetector, dtype: torch.dtype, raw: list[int], resized: Sequence[int] | None
    ) -> None:
        """`resized` is the size to which the model scales the image, or None where that depends on the image."""
        super().__init__(detector, dtype, raw)
        self.names, self._resized = tails.Found._fields, resized
        self._tail = next(tail for family, tail in _TAILS.items() if isinstance(self.model, family))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        transform, step = self.model.transform, self.model.transform.size_divisible
        size = torch.stack([torch.scalar_tensor(side, dtype=torch.int64) for side in image.shape[2:]])
        if self._resized:
            resized, sides = torch.tensor(self._resized), list(self._resized)
            cells = [(side + step - 1) // step for side in sides]
        else:
            resized = _resized(size.double(), transform.min_size[-1], transform.max_size)
            sides, cells = _lengths(resized), _lengths((resized + step - 1) // step)
        # Scaling comes first, as the image is usually the larger. The two steps are linear, so their order is free.
        batch = transform.normalize(interpolate(image, sides, mode="bilinear"))
        batch = pad(batch, (0, cells[1] * step - sides[1], 0, cells[0] * step - sides[0])).to(self._dtype)
        corner, original = (each.flip(0).repeat(2).float() for each in (resized, size))
        outputs = self._trunk(batch)
        found = self._tail(self._detector, tails.Frame(batch, corner), outputs)
        return found.boxes * (original / corner), found.labels, found.scores, *self._values(outputs)


def _resized(size: Tensor, shorter: int, longer: int) -> Tensor:
    """torchvision rounds down a product of doubles, so a side can end one pixel short, and must here too."""
    limits = torch.tensor([shorter, longer], dtype=torch.float64)
    return (size * (limits / torch.stack([size.min(), size.max()])).min()).long()


def _lengths(values: Tensor) -> list[Any]:
    lengths = values.tolist()
    for each in lengths:
        torch._check(each > 1)
    return lengths
