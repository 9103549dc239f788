"""The adapter for torchvision's Faster R-CNN, with any backbone. Its trunk ends at the RPN's head."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from amhr.detectors.rois import Proposer, RoiScorer
from amhr.detectors.vision import Parts, VisionDetector, answer, named_levels, once, replaced


@dataclass(frozen=True, eq=False)
class RcnnDetector(VisionDetector):
    levels: list[str] = field(default_factory=list, init=False, repr=False)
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
        self.levels[:] = levels
        objectness, offsets = self.model.rpn.head(list(levels.values()))
        return *levels.values(), *objectness, *offsets

    def _parts(self, raw: list[object]) -> Parts:
        rpn, heads = self.model.rpn, self.model.roi_heads
        anchors, propose, score = once(rpn.anchor_generator), Proposer(rpn), RoiScorer(heads)

        def note(scored: object) -> object:
            raw.append(scored)
            return scored

        def parts(outputs: Sequence[Tensor], floor: float) -> dict[str, Any]:
            count, shortcut = len(self.levels), floor > 0
            head = answer(note((outputs[count : 2 * count], outputs[2 * count :])))
            # The scorer does the work of all three modules, so the other two only hand its result on.
            stages = {"box_roi_pool": partial(score, shortcut), "box_head": nn.Identity(), "box_predictor": note}
            return {
                "backbone": answer(dict(zip(self.levels, outputs, strict=False))),
                "rpn": replaced(rpn, head=head, anchor_generator=anchors, filter_proposals=partial(propose, shortcut)),
                "roi_heads": replaced(heads, **stages),
            }

        return parts
