"""The adapter for torchvision's SSD family, with any backbone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD

from amhr.data.boxes import Detections
from amhr.detectors.detector import Detector, Tail, evaluating


@dataclass(frozen=True, eq=False)
class SsdDetector(Detector):
    model: SSD = field(repr=False)

    def detect(self, image: Tensor) -> Detections:
        raw: dict[str, Tensor] = {}
        with evaluating(self.model), self.model.head.register_forward_hook(lambda _, __, output: raw.update(output)):
            (found,) = self.model([image])
        return _detections(found, _finite(raw.values()))

    def trunk(self) -> nn.Module:
        return _Trunk(self.model)

    def prepare(self, image: Tensor) -> tuple[Tensor, Tail]:
        with evaluating(self.model):
            batch, _ = self.model.transform([image])
        original_sizes = [tuple(image.shape[-2:])]

        def tail(outputs: Sequence[Tensor], floor: float) -> Detections:
            logits, offsets, anchors = outputs
            finite_offsets = _finite([offsets])
            finite = finite_offsets and _finite([logits])
            # A box never suppresses a better one, so weak anchors can go first. A NaN box, however weak, changes NMS.
            if floor > 0 and finite_offsets:
                scores = logits[0].T.contiguous().softmax(0)  # several times faster than along the short last axis
                strong = (scores[1:].amax(0) >= 0.999 * floor).nonzero()[:, 0]
                logits, offsets, anchors = logits[:, strong], offsets[:, strong], anchors[strong]
            heads = {"cls_logits": logits, "bbox_regression": offsets}
            found = self.model.postprocess_detections(heads, [anchors], batch.image_sizes)
            return _detections(self.model.transform.postprocess(found, batch.image_sizes, original_sizes)[0], finite)

        return batch.tensors, tail

    def classes(self) -> int:
        with evaluating(self.model):
            logits, _, _ = self.trunk()(self.prepare(self.blank_image())[0])
        return logits.shape[-1] - 1

    def blank_image(self) -> Tensor:
        return torch.zeros(3, self.model.transform.min_size[-1], self.model.transform.max_size)


class _Trunk(nn.Module):
    def __init__(self, model: SSD) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.model.backbone(batch)
        levels = [features] if isinstance(features, Tensor) else list(features.values())
        heads = self.model.head(levels)
        (anchors,) = self.model.anchor_generator(ImageList(batch, [batch.shape[-2:]]), levels)
        return heads["cls_logits"], heads["bbox_regression"], anchors


def _finite(tensors: Iterable[Tensor]) -> bool:
    return all(bool(extreme.isfinite()) for tensor in tensors for extreme in tensor.aminmax())


def _detections(found: dict[str, Tensor], finite: bool) -> Detections:
    return Detections(found["boxes"].numpy(), found["labels"].numpy(), found["scores"].numpy(), finite)
