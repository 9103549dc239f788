"""The adapters for torchvision's SSD, SSDlite, RetinaNet and FCOS, with any backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from amhr.detectors.outputs import is_finite
from amhr.detectors.vision import FLOOR_MARGIN, Parts, VisionDetector, answer, has_ties, named_levels, once


class RetinaDetector(VisionDetector):
    _outputs: tuple[str, ...] = ("cls_logits", "bbox_regression")

    def classes(self) -> int | None:
        return _without_background(getattr(self.model.head, "classification_head", None), "num_classes")

    def _heads(self) -> list[nn.Module]:
        return [self.model.head]

    def _trunk(self, batch: Tensor) -> Sequence[Tensor]:
        levels = list(named_levels(self.model.backbone(batch)).values())
        heads = self.model.head(levels)
        # The tail needs only the size of each level, so empty tensors stand in for them.
        return *(heads[key] for key in self._outputs), *(torch.zeros(0, 0, *level.shape[-2:]) for level in levels)

    def _parts(self, raw: list[object]) -> Parts:
        anchors = once(self.model.anchor_generator)

        def parts(outputs: Sequence[Tensor], floor: float) -> dict[str, Any]:
            heads = dict(zip(self._outputs, outputs, strict=False))
            raw.append(heads)
            levels = {str(number): level for number, level in enumerate(outputs[len(heads) :])}
            stock = {"backbone": answer(levels), "head": answer(heads), "anchor_generator": anchors}
            # A box never suppresses a better one, so weak ones can go first. A NaN box, however weak, changes NMS.
            if floor > 0 and is_finite(heads["bbox_regression"]):
                return stock | self._shortcut(heads, anchors, FLOOR_MARGIN * floor)
            return stock

        return parts

    def _shortcut(self, heads: dict[str, Tensor], anchors: Any, least: float) -> dict[str, Any]:
        scores = self._scores(heads)
        return {} if has_ties(scores[scores >= least]) else {"score_thresh": max(self.model.score_thresh, least)}

    def _scores(self, heads: dict[str, Tensor]) -> Tensor:
        return heads["cls_logits"].sigmoid()


class FcosDetector(RetinaDetector):
    _outputs = (*RetinaDetector._outputs, "bbox_ctrness")

    def _scores(self, heads: dict[str, Tensor]) -> Tensor:
        return (heads["cls_logits"].sigmoid() * heads["bbox_ctrness"].sigmoid()).sqrt()


class SsdDetector(RetinaDetector):
    def classes(self) -> int | None:
        return _without_background(getattr(self.model.head, "classification_head", None), "num_columns")

    def _shortcut(self, heads: dict[str, Tensor], anchors: Any, least: float) -> dict[str, Any]:
        scores = heads["cls_logits"][0].T.contiguous().softmax(0)  # several times faster than along the short last axis
        strong = (scores[1:].amax(0) >= least).nonzero()[:, 0]
        kept = {key: value[:, strong] for key, value in heads.items()}
        if not (parts := super()._shortcut(kept, anchors, least)):
            return {}
        return parts | {"head": answer(kept), "anchor_generator": lambda *arguments: [anchors(*arguments)[0][strong]]}

    def _scores(self, heads: dict[str, Tensor]) -> Tensor:
        return heads["cls_logits"].softmax(-1)[..., 1:]


def _without_background(head: object, attribute: str) -> int | None:
    return getattr(head, attribute) - 1 if hasattr(head, attribute) else None
