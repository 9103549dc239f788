"""The adapter for Ultralytics' YOLO models. Ultralytics is imported only where such a model already exists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from amhr.data.boxes import Detections
from amhr.data.classes import meaningful
from amhr.detectors.detector import SplitDetector, Tail, Trunk
from amhr.detectors.outputs import is_finite, read_detections
from amhr.detectors.vision import FLOOR_MARGIN, answer, replaced
from amhr.errors import InputError

MIN_SCORE = 0.001
IMAGE_SIZE = 640


@dataclass(frozen=True, eq=False)
class YoloDetector(SplitDetector):
    """The trunk ends at each level's box and class convolutions, and the tail is the rest of the head.

    Both run on shallow copies, so the anchors that the head remembers never reach the model.
    """

    model: Any = field(repr=False)

    def _detect(self, image: Tensor) -> Detections:
        batch, tail = self.prepare(image)
        return tail(self._trunk(batch), 0)

    def trunk(self) -> nn.Module:
        return Trunk(self.model, self._trunk)

    def _trunk(self, batch: Tensor) -> Sequence[Tensor]:
        *body, head = self.model.model
        # torch.export refuses to call a module that the trunk does not own, as a copy would be.
        return replaced(self.model, model=[*body, _RawHead(head)]).forward(batch)

    def prepare(self, image: Tensor) -> tuple[Tensor, Tail]:
        from ultralytics.data.augment import LetterBox
        from ultralytics.utils import PREDICT_IOU
        from ultralytics.utils.nms import non_max_suppression
        from ultralytics.utils.ops import scale_boxes

        # The predictor resizes 8-bit pixels, and its rounding is part of the model's input.
        pixels = image.mul(255).round().clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()
        boxed = LetterBox(self._size(), auto=True, stride=self._stride())(image=pixels)
        batch = torch.from_numpy(boxed).permute(2, 0, 1)[None].contiguous().float().div_(255)
        head = self.model.model[-1]

        def tail(outputs: Sequence[Tensor], floor: float) -> Detections:
            decoded, finite = _decode(head, outputs)
            threshold = max(MIN_SCORE, floor * FLOOR_MARGIN if finite else 0)
            (rows,) = non_max_suppression(decoded, threshold, PREDICT_IOU, max_time_img=math.inf, end2end=head.end2end)
            boxes = scale_boxes(batch.shape[2:], rows[:, :4], image.shape[1:])
            return read_detections({"boxes": boxes, "scores": rows[:, 4], "labels": rows[:, 5] + 1}, finite, self.name)

        return batch, tail

    def classes(self) -> int:
        return self.model.model[-1].nc

    def class_names(self) -> tuple[str, ...] | None:
        names = getattr(self.model, "names", ())
        names = [names[key] for key in sorted(names)] if isinstance(names, dict) else names
        return meaningful(names) if len(names) == self.classes() else None

    def blank_image(self) -> Tensor:
        return torch.zeros(_channels(self.model), *self._size())

    def _stride(self) -> int:
        return max(int(self.model.model[-1].stride.max()), 32)

    def _size(self) -> tuple[int, int]:
        size, stride = image_size(getattr(self.model, "args", None)), self._stride()
        return math.ceil(size[0] / stride) * stride, math.ceil(size[-1] / stride) * stride


class _RawHead:
    """Takes the head's place in the model's list of layers, where `i` is its number and `f` names its inputs."""

    def __init__(self, head: Any) -> None:
        self.i, self.f = head.i, head.f
        self.branches = [getattr(head, name) for name in _branches(head)]

    def __call__(self, levels: list[Tensor]) -> list[Tensor]:
        return [block(level) for branch in self.branches for block, level in zip(branch, levels, strict=True)]


def _branches(head: Any) -> tuple[str, str]:
    """Name the box and class branches that the detections come from. A head may hold a second pair for training."""
    return ("one2one_cv2", "one2one_cv3") if head.end2end else ("cv2", "cv3")


def _decode(head: Any, outputs: Sequence[Tensor]) -> tuple[Tensor, bool]:
    """Run the head with its branches giving stored answers, and say whether all its layers' outputs were finite."""
    raw = [output.contiguous() for output in outputs]
    boxes, scores = raw[: head.nl], raw[head.nl :]

    def distances(bins: Tensor) -> Tensor:
        raw.append(head.dfl(bins))
        return raw[-1]

    parts: dict[str, Any] = dict.fromkeys(["cv2", "cv3", "one2one_cv2", "one2one_cv3"])
    for name, levels in zip(_branches(head), (boxes, scores), strict=True):
        parts[name] = [answer(level) for level in levels]
    # The head reads only the sizes of its input levels, which the box outputs share.
    decoded, _ = replaced(head, **parts, dfl=distances, shape=None, export=False, xyxy=False).forward(boxes)
    return decoded, is_finite(raw)


def image_size(args: object) -> list[int]:
    """Return the one or two sides that Ultralytics' settings ask for. They are a namespace during training."""
    size = (args.get("imgsz") if isinstance(args, dict) else getattr(args, "imgsz", None)) or IMAGE_SIZE
    return list(size) if isinstance(size, list | tuple) else [size]


def require_box_head(head: str, name: str) -> None:
    if head not in ("Detect", "v10Detect"):
        raise InputError(
            f"{name} ends in a {head} head, and amhr measures only YOLO's upright boxes over fixed classes. "
            "Give a model with a Detect head, such as yolo11n."
        )


def adapt_yolo(model: Any, name: str) -> YoloDetector:
    require_box_head(type(model.model[-1]).__name__, name)
    if _channels(model) == 4:
        raise InputError(
            f"{name} takes four bands, whose order in Ultralytics depends on how the training images were saved. "
            "Wrap it in a model of your own that orders them, and give file.py:factory."
        )
    return YoloDetector(model, name)


def _channels(model: Any) -> int:
    return getattr(model, "yaml", {}).get("channels", 3)


def unwrap_yolo(wrapper: Any, name: str) -> nn.Module:
    """Return the network inside a `YOLO` object, with the image size that the object predicts at."""
    model = vars(wrapper)["_modules"].get("model")
    if model is None:
        raise InputError(f"{name} holds an exported model, whose layers amhr cannot reach. Give it the .pt file.")
    size = image_size(wrapper.overrides)
    return model if size == image_size(getattr(model, "args", None)) else replaced(model, args={"imgsz": size})
