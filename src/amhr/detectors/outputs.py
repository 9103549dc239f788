"""Read what a model returns."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from amhr.data.boxes import Detections
from amhr.errors import InputError

_EXPECTED = "a dict of tensors: boxes [N, 4] as x1, y1, x2, y2, labels [N] and scores [N]"


def is_finite(raw: object) -> bool:
    """Say whether the tensors in any nest of lists and dicts hold no NaN or Inf."""
    tensors = (each for each in tree_leaves(raw) if isinstance(each, Tensor) and each.numel())
    return all(bool(extreme.isfinite()) for tensor in tensors for extreme in tensor.aminmax())


def read_detections(found: object, finite: bool, name: str) -> Detections:
    """Copy one image's detections out of a dict in torchvision's form, or say how it differs."""
    if not isinstance(found, Mapping):
        raise InputError(f"{name} returned {describe(found)} for an image. Expected {_EXPECTED}.")
    for key in ("boxes", "labels", "scores"):
        if not isinstance(found.get(key), Tensor):
            given = f"{describe(found[key])} as {key}" if key in found else f"no {key!r}, only {list(found)}"
            raise InputError(f"{name} returned {given}. Expected {_EXPECTED}.")
    boxes, labels, scores = found["boxes"], found["labels"], found["scores"]
    if (
        scores.ndim != 1
        or labels.shape != scores.shape
        or ((boxes.numel() or len(scores)) and boxes.shape != (len(scores), 4))
    ):
        raise InputError(
            f"{name} returned boxes {list(boxes.shape)}, labels {list(labels.shape)} and scores {list(scores.shape)}. "
            f"Expected {_EXPECTED}."
        )
    parts = (boxes.reshape(-1, 4), torch.float32), (labels, torch.int64), (scores, torch.float32)
    xyxy, classes, confidences = (part.detach().to(dtype, copy=True).numpy() for part, dtype in parts)
    return Detections(xyxy, classes, confidences, finite)


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor {list(value.shape)}"
    return f"a {type(value).__name__}" + (f" of {len(value)}" if isinstance(value, list | tuple) else "")
