"""The adapter for torchvision's Faster R-CNN, with any backbone. Its trunk ends at the RPN's head."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from amhr.detectors.vision import Parts, VisionDetector, answer, named_levels, once, replaced


@dataclass(frozen=True, eq=False)
class RcnnDetector(VisionDetector):
    _levels: list[str] = field(default_factory=list, init=False, repr=False)
    """The names of the backbone's outputs, which only running it can tell."""

    def classes(self) -> int | None:
        scores = getattr(self.model.roi_heads.box_predictor, "cls_score", None)
        return scores.out_features - 1 if isinstance(scores, nn.Linear) else None

    def runs_per_roi(self, path: str) -> bool:
        return path.startswith("roi_heads.")

    def _heads(self) -> list[nn.Module]:
        return [self.model.rpn.head, self.model.roi_heads.box_predictor]

    def _trunk(self, batch: Tensor) -> Sequence[Tensor]:
        levels = named_levels(self.model.backbone(batch))
        self._levels[:] = levels
        objectness, offsets = self.model.rpn.head(list(levels.values()))
        return *levels.values(), *objectness, *offsets

    def _parts(self, raw: list[object]) -> Parts:
        anchors, heads = once(self.model.rpn.anchor_generator), self.model.roi_heads

        def predict(features: Tensor) -> object:
            raw.append(heads.box_predictor(features))
            return raw[-1]

        def parts(outputs: Sequence[Tensor], floor: float) -> dict[str, Any]:
            count = len(self._levels)
            raw.append((outputs[count : 2 * count], outputs[2 * count :]))
            return {
                "backbone": answer(dict(zip(self._levels, outputs, strict=False))),
                "rpn": replaced(self.model.rpn, head=answer(raw[-1]), anchor_generator=anchors),
                "roi_heads": replaced(heads, box_predictor=predict),
            }

        return parts
