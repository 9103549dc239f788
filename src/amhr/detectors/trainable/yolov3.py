"""YOLOv3 as Redmon and Farhadi (2018) describe it: three scales, three anchors each, and logistic classes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import ops

from amhr.detectors.trainable.blueprint import Blueprint

STRIDES = (32, 16, 8)
ANCHORS = (((116, 90), (156, 198), (373, 326)), ((30, 61), (62, 45), (59, 119)), ((10, 13), (16, 30), (33, 23)))

_IGNORED_IOU = 0.5
_RARELY_AN_OBJECT = -5.0
_LARGEST_LOG_SIZE = 10.0


class Scale(nn.Module):
    """One scale's convolutions. All but the coarsest also take the route of the scale before."""

    def __init__(self, width: int, outputs: int, coarsest: bool) -> None:
        super().__init__()
        self.lateral = None if coarsest else nn.Sequential(_unit(2 * width, width, 1), nn.Upsample(scale_factor=2))
        widths = [(2 if coarsest else 3) * width, width, 2 * width, width, 2 * width, width]
        self.route = nn.Sequential(*(_unit(a, b, 1 if a > b else 3) for a, b in pairwise(widths)))
        self.widen = _unit(width, 2 * width, 3)
        self.predict = nn.Conv2d(2 * width, 3 * outputs, 1)
        nn.init.constant_(self.predict.get_parameter("bias")[4::outputs], _RARELY_AN_OBJECT)

    def forward(self, level: Tensor, route: Tensor | None) -> tuple[Tensor, Tensor]:
        route = self.route(level if self.lateral is None else torch.cat([self.lateral(route), level], 1))
        return self.predict(self.widen(route)), route


def _unit(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1)
    )


class DarknetLevels(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.stem, self.stages = network.stem, network.stages

    def forward(self, batch: Tensor) -> dict[str, Tensor]:
        levels = [self.stem(batch)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return {str(stride): level for stride, level in zip(STRIDES, reversed(levels), strict=False)}


class YoloV3(nn.Module):
    """Called as torchvision's detectors are. `prepare`, `trunk` and `decode` split it for the fast engine."""

    def __init__(self, network: Any, blueprint: Blueprint) -> None:
        super().__init__()
        self.size, self.mean, self.std = blueprint.size, blueprint.mean, blueprint.std
        self.object_classes, self.image_shape = len(blueprint.classes), (len(self.mean), self.size, self.size)
        self.score_thresh, self.nms_thresh, self.candidates, self.detections_per_img = 0.01, 0.45, 1000, 200
        self.backbone = DarknetLevels(network)
        self.scales = nn.ModuleList(Scale(width, 5 + self.object_classes, width == 512) for width in (512, 256, 128))

    def forward(self, images: Sequence[Tensor], targets: Sequence[dict[str, Tensor]] | None = None) -> Any:
        """Return each image's detections or, given `targets`, the losses."""
        outputs = self.trunk(torch.cat([self.prepare(image) for image in images]))
        each = [([output[n : n + 1] for output in outputs], image.shape[-2:]) for n, image in enumerate(images)]
        if targets is None:
            return [self.decode(*arguments) for arguments in each]
        losses = [self._loss(*arguments, target) for arguments, target in zip(each, targets, strict=True)]
        return {"loss": torch.stack(losses).mean()}

    def prepare(self, image: Tensor) -> Tensor:
        """Fit the image into the top left of a square, whose side every stride divides."""
        height, width = self._fitted(image.shape[-2:])
        side = self.size + -self.size % STRIDES[0]
        centred = (image - image.new_tensor(self.mean)[:, None, None]) / image.new_tensor(self.std)[:, None, None]
        resized = F.interpolate(centred[None], (height, width), mode="bilinear")
        return F.pad(resized, (0, side - width, 0, side - height))

    def trunk(self, batch: Tensor) -> tuple[Tensor, ...]:
        outputs, route = [], None
        for scale, level in zip(self.scales, self.backbone(batch).values(), strict=True):
            output, route = scale(level, route)
            outputs.append(output)
        return tuple(outputs)

    def decode(self, outputs: Sequence[Tensor], shape: Sequence[int]) -> dict[str, Tensor]:
        rows, priors = _rows(outputs)
        likely = rows[:, 4].sigmoid() > self.score_thresh
        rows, priors = rows[likely], priors[likely]
        scores = (rows[:, 4:5].sigmoid() * rows[:, 5:].sigmoid()).flatten()
        at = (scores > self.score_thresh).nonzero()[:, 0]
        at = at[scores[at].argsort(descending=True, stable=True)[: self.candidates]]
        row, labels, scores = at // self.object_classes, at % self.object_classes + 1, scores[at]
        boxes = _boxes(rows[row], priors[row]) / self._factors(shape, rows)
        boxes = ops.clip_boxes_to_image(boxes, (shape[0], shape[1]))
        kept = ops.batched_nms(boxes, scores, labels, self.nms_thresh)[: self.detections_per_img]
        return {"boxes": boxes[kept], "labels": labels[kept], "scores": scores[kept]}

    def _loss(self, outputs: Sequence[Tensor], shape: Sequence[int], target: dict[str, Tensor]) -> Tensor:
        """Each object belongs to the anchor of the nearest shape, in the cell that holds its centre."""
        rows, priors = _rows(outputs)
        boxes = target["boxes"] * self._factors(shape, rows)
        centres, sides = ops.box_convert(boxes, "xyxy", "cxcywh").split(2, 1)
        offsets = centres[:, None] / priors[:, 2:3] - priors[:, :2]
        shared = sides[:, None].minimum(priors[:, 3:]).prod(-1)
        fit = shared / (sides.prod(-1)[:, None] + priors[:, 3:].prod(-1) - shared)
        chosen = (fit * (offsets.floor() == 0).all(-1)).argmax(1)
        wanted = torch.zeros_like(rows[:, 4]).index_fill_(0, chosen, 1)
        counted = (ops.box_iou(_boxes(rows.detach(), priors), boxes) <= _IGNORED_IOU).all(1) | (wanted > 0)
        own, offsets = rows[chosen], offsets[torch.arange(len(chosen)), chosen]
        classes = F.one_hot(target["labels"] - 1, self.object_classes).float()
        place = _logistic(own[:, :2], offsets) + (own[:, 2:4] - (sides / priors[chosen, 3:]).log()).square()
        emphasis = 2 - sides.prod(-1, keepdim=True) / self.size**2
        objectness = _logistic(rows[:, 4], wanted)[counted]
        return (emphasis * place).sum() + objectness.sum() + _logistic(own[:, 5:], classes).sum()

    def _fitted(self, shape: Sequence[int]) -> tuple[int, int]:
        factor, _ = zoom(shape[0], shape[1], self.size)
        return max(round(shape[0] * factor), 1), max(round(shape[1] * factor), 1)

    def _factors(self, shape: Sequence[int], like: Tensor) -> Tensor:
        height, width = self._fitted(shape)
        return like.new_tensor([width / shape[1], height / shape[0]] * 2)


def _rows(outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return one image's predictions [N, 5 + classes], and their priors [N, 5]: column, row, stride, width, height."""
    rows, priors = [], []
    for output, stride, anchors in zip(outputs, STRIDES, ANCHORS, strict=True):
        _, channels, height, width = output.shape
        rows.append(output[0].permute(1, 2, 0).reshape(-1, channels // len(anchors)))
        row, column, anchor = torch.cartesian_prod(*map(torch.arange, (height, width, len(anchors)))).T
        sides = torch.tensor(anchors)[anchor]
        priors.append(torch.column_stack([column, row, torch.full_like(row, stride), sides]).to(output))
    return torch.cat(rows), torch.cat(priors)


def _boxes(rows: Tensor, priors: Tensor) -> Tensor:
    centres = (rows[:, :2].sigmoid() + priors[:, :2]) * priors[:, 2:3]
    sides = rows[:, 2:4].clamp(max=_LARGEST_LOG_SIZE).exp() * priors[:, 3:]
    return torch.cat([centres - sides / 2, centres + sides / 2], 1)


def _logistic(logits: Tensor, wanted: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")


def zoom(height: int, width: int, size: int) -> tuple[float, float]:
    factor = size / max(height, width)
    return factor, factor
