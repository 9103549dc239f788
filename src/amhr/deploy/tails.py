"""Decoding and NMS of torchvision's detectors, in a form that has no control flow and so can be exported.

Candidates are never filtered out before NMS. They get a score that it ignores, which keeps shapes fixed for longer.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import concat_box_prediction_layers
from torchvision.ops import roi_align

from amhr.detectors.vision import replaced

IGNORED = -1.0
MIN_BOX_SIDE = 1e-2

_OP = "amhr::best_boxes"
torch.library.define(_OP, "(Tensor boxes, Tensor scores, float iou, int most) -> Tensor")
torch.library.register_fake(
    _OP, lambda boxes, *_: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
)
NMS_OP = torch.ops.amhr.best_boxes.default
"""Stands for ONNX's NMS, which unlike torchvision's stops at `most` boxes. It is only ever traced."""


class Found(NamedTuple):
    boxes: Tensor
    labels: Tensor
    scores: Tensor


class Frame(NamedTuple):
    """`batch` is the network's input. `corner` is x, y, x, y of the far corner of the image within it."""

    batch: Tensor
    corner: Tensor

    def anchors(self, generator: Any, levels: Sequence[Tensor]) -> Tensor:
        # The generator keeps what it last made, which here would be traced tensors. It only counts the image sizes.
        return replaced(generator).forward(ImageList(self.batch, [(0, 0)]), [level.float() for level in levels])[0]

    def clip(self, boxes: Tensor) -> Tensor:
        return boxes.clamp(min=0).minimum(self.corner)

    def best(self, found: Found, iou: float, most: int) -> Found:
        """Run NMS within each label, by moving each label's boxes out of the others' reach."""
        apart = found.boxes + found.labels[:, None] * (self.corner.max() + 1)
        kept = NMS_OP(apart, found.scores, iou, most)
        return Found(*(each.index_select(0, kept) for each in found))


Tail = Callable[[Any, Frame, Sequence[Tensor]], Found]
"""From a detector's adapter and its trunk's outputs to the detections."""


def ssd(detector: Any, frame: Frame, outputs: Sequence[Tensor]) -> Found:
    model, (logits, offsets, *levels) = detector.model, outputs
    anchors = frame.anchors(model.anchor_generator, levels)
    boxes = frame.clip(model.box_coder.decode_single(offsets[0].float(), anchors))
    scores, at = _top(_above(logits[0].float().softmax(-1).T[1:], model.score_thresh), model.topk_candidates)
    labels = torch.arange(1, len(scores) + 1)[:, None].expand_as(at)
    found = Found(boxes.index_select(0, at.flatten()), labels.flatten(), scores.flatten())
    return frame.best(found, model.nms_thresh, model.detections_per_img)


def retinanet(detector: Any, frame: Frame, outputs: Sequence[Tensor]) -> Found:
    model, (logits, offsets, *levels) = detector.model, outputs
    return _by_level(model, frame, levels, logits.float().sigmoid(), offsets, model.box_coder.decode_single)


def fcos(detector: Any, frame: Frame, outputs: Sequence[Tensor]) -> Found:
    model, (logits, offsets, centres, *levels) = detector.model, outputs
    scores = (logits.float().sigmoid() * centres.float().sigmoid()).sqrt()
    return _by_level(model, frame, levels, scores, offsets, model.box_coder.decode)


def faster_rcnn(detector: Any, frame: Frame, outputs: Sequence[Tensor]) -> Found:
    rpn, heads, count = detector.model.rpn, detector.model.roi_heads, len(detector.levels)
    levels, objectness, shifts = (list(outputs[at : at + count]) for at in range(0, len(outputs), count))
    proposals = _propose(
        rpn, frame, levels, *(each.float() for each in concat_box_prediction_layers(objectness, shifts))
    )
    proposals, pooled = _pool(heads.box_roi_pool, dict(zip(detector.levels, levels, strict=True)), proposals)
    logits, offsets = (each.float() for each in heads.box_predictor(heads.box_head(pooled)))
    boxes = frame.clip(heads.box_coder.decode_single(offsets[:, 4:], proposals).reshape(-1, 4))
    scores = _above(logits.softmax(-1)[:, 1:].flatten(), heads.score_thresh)
    labels = torch.arange(1, logits.shape[1]).repeat(logits.shape[0])
    found = Found(boxes, labels, _large_enough(scores, boxes, MIN_BOX_SIDE))
    return frame.best(found, heads.nms_thresh, heads.detections_per_img)


def _by_level(model: Any, frame: Frame, levels: list[Tensor], scores: Tensor, offsets: Tensor, decode: Any) -> Found:
    classes, anchors = scores.shape[-1], frame.anchors(model.anchor_generator, levels)
    counts = [classes * each for each in _anchor_counts(model.anchor_generator, levels)]
    scores, at = _top_of_each(_above(scores.flatten(), model.score_thresh), counts, model.topk_candidates)
    rows = at // classes
    boxes = frame.clip(decode(offsets[0].float().index_select(0, rows), anchors.index_select(0, rows)))
    return frame.best(Found(boxes, at - rows * classes, scores), model.nms_thresh, model.detections_per_img)


def _propose(rpn: Any, frame: Frame, levels: list[Tensor], objectness: Tensor, offsets: Tensor) -> Tensor:
    counts, anchors = _anchor_counts(rpn.anchor_generator, levels), frame.anchors(rpn.anchor_generator, levels)
    logits, at = _top_of_each(objectness.flatten(), counts, rpn.pre_nms_top_n())
    level = torch.cat([torch.full((count,), number) for number, count in enumerate(counts)]).index_select(0, at)
    boxes = frame.clip(rpn.box_coder.decode_single(offsets.index_select(0, at), anchors.index_select(0, at)))
    scores = logits.sigmoid()
    scores = _large_enough(torch.where(scores >= rpn.score_thresh, scores, IGNORED), boxes, rpn.min_size)
    return frame.best(Found(boxes, level, scores), rpn.nms_thresh, rpn.post_nms_top_n()).boxes


def _pool(pool: Any, named: dict[str, Tensor], proposals: Tensor) -> tuple[Tensor, Tensor]:
    """Return the proposals in the order of their levels, and their features. An inference has set the scales."""
    levels = [level for name, level in named.items() if name in pool.featmap_names]
    assigned = pool.map_levels([proposals])
    groups = [proposals.index_select(0, (assigned == n).nonzero()[:, 0]) for n in range(len(levels))]
    # float16 cannot tell neighbouring pixels apart in a large image, so the boxes are pooled in float32.
    pooled = [
        roi_align(level.float(), torch.nn.functional.pad(group, (1, 0)), pool.output_size, scale, pool.sampling_ratio)
        for level, group, scale in zip(levels, groups, pool.scales, strict=True)
    ]
    features = torch.cat(pooled).to(levels[0].dtype)
    torch._check(features.shape[0] > 0)  # only for the trace, in which a batch norm asks
    return torch.cat(groups), features


def _anchor_counts(generator: Any, levels: Sequence[Tensor]) -> list[int]:
    each = generator.num_anchors_per_location()
    return [count * level.shape[2] * level.shape[3] for count, level in zip(each, levels, strict=True)]


def _above(scores: Tensor, threshold: float) -> Tensor:
    return torch.where(scores > threshold, scores, IGNORED)


def _large_enough(scores: Tensor, boxes: Tensor, side: float) -> Tensor:
    sides = boxes[:, 2:] - boxes[:, :2]
    return torch.where((sides[:, 0] >= side) & (sides[:, 1] >= side), scores, IGNORED)


def _top(scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    return scores.topk(torch.sym_min(most, scores.shape[-1]))


def _top_of_each(scores: Tensor, counts: Sequence[int], most: int) -> tuple[Tensor, Tensor]:
    """Return the best scores of each level, and where they stand among all."""
    tops = [_top(each, most) for each in scores.split(list(counts))]
    starts = (sum(counts[:number]) for number in range(len(counts)))
    at = [each + start for (_, each), start in zip(tops, starts, strict=True)]
    return torch.cat([best for best, _ in tops]), torch.cat(at)
