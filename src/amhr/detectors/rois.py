"""Shortcuts through Faster R-CNN's tail. Both remember an image's fault-free pass, which is their first call."""

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign

from amhr.detectors.vision import answer, has_ties, replaced

_SLACK = 0.9


class Proposer:
    """NMS goes from best to worst, so anchors that score well below the last proposal kept can be left out."""

    def __init__(self, rpn: Any) -> None:
        self._rpn = rpn
        self._least: float | None = None

    def __call__(self, shortcut: bool, *candidates: object) -> Any:
        rpn = self._rpn
        if shortcut and self._least is not None and self._least > rpn.score_thresh:
            count = rpn.post_nms_top_n()  # one more is asked for, to see whether the last place is tied
            fewer = replaced(rpn, score_thresh=self._least, post_nms_top_n=answer(count + 1))
            (boxes,), (scores,) = fewer.filter_proposals(*candidates)
            if len(scores) >= count and not has_ties(scores):
                return [boxes[:count]], [scores[:count]]
        boxes, scores = rpn.filter_proposals(*candidates)
        if self._least is None:
            self._least = _SLACK * float(scores[0].min()) if 0 < len(scores[0]) == rpn.post_nms_top_n() else 0.0
        return boxes, scores


class RoiScorer:
    """An RoI that was proposed before, and that reads no changed pixel, keeps its scores and offsets."""

    def __init__(self, heads: Any) -> None:
        self._heads = heads
        self._levels: dict[str, Tensor] = {}
        self._rows: dict[bytes, int] = {}
        self._golden: Any = None
        # A head of the user's own may let RoIs inform each other.
        self._independent = (
            type(heads.box_roi_pool) is MultiScaleRoIAlign
            and type(heads.box_head) in (TwoMLPHead, FastRCNNConvFCHead)
            and type(heads.box_predictor) is FastRCNNPredictor
        )

    def __call__(self, shortcut: bool, levels: dict[str, Tensor], proposals: list[Tensor], sizes: object) -> Any:
        (boxes,) = proposals
        if not (shortcut and self._independent and self._rows and len(boxes)):
            scored = self._score(levels, boxes, sizes)
            if self._golden is None:
                self._levels, self._golden = levels, scored
                self._rows = {box.tobytes(): row for row, box in enumerate(boxes.numpy())}
            return scored
        rows = torch.tensor([self._rows.get(box.tobytes(), -1) for box in boxes.numpy()])
        stale = (rows < 0) | self._touched(levels, boxes)
        scored = [each[rows] for each in self._golden]
        if stale.any():
            for kept, fresh in zip(scored, self._score(levels, boxes[stale], sizes), strict=True):
                kept[stale] = fresh
        return scored

    def _score(self, levels: dict[str, Tensor], boxes: Tensor, sizes: object) -> Any:
        heads = self._heads
        return heads.box_predictor(heads.box_head(heads.box_roi_pool(levels, [boxes], sizes)))

    def _touched(self, levels: dict[str, Tensor], boxes: Tensor) -> Tensor:
        pool = self._heads.box_roi_pool
        names, assigned = [name for name in levels if name in pool.featmap_names], pool.map_levels([boxes])
        touched = torch.zeros(len(boxes), dtype=torch.bool)
        for number, (name, scale) in enumerate(zip(names, pool.scales, strict=True)):
            changed = ~((levels[name] - self._levels[name]).abs_().amax(1)[0] == 0)  # written so that NaN is a change
            counts = torch.nn.functional.pad(changed.cumsum(0).cumsum(1), (1, 0, 1, 0))
            # RoIAlign widens a box to one pixel, interpolates with the next, and reads the border in place of beyond.
            size = torch.tensor(changed.shape[::-1])
            (x1, y1), (x2, y2) = (
                (boxes[:, :2] * scale - 1).long().clamp(min=0).minimum(size - 1).T,
                (boxes[:, 2:] * scale + 3).long().minimum(size).T,
            )
            inside = counts[y2, x2] - counts[y1, x2] - counts[y2, x1] + counts[y1, x1]
            touched |= (assigned == number) & (inside > 0)
        return touched
