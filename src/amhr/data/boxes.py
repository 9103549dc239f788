"""The one container for labelled objects and for detections."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Boxes:
    """`xyxy` is [N, 4] in the image's pixels. `labels` [N] count from 1. `scores` [N] are 1 for labelled objects."""

    xyxy: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    @classmethod
    def labelled(cls, rows: Sequence[Sequence[float]]) -> Self:
        """Build from rows of x1, y1, x2, y2, class."""
        table = np.array(rows, dtype=np.float32).reshape(-1, 5)
        return cls(table[:, :4].copy(), table[:, 4].astype(np.int64), np.ones(len(table), dtype=np.float32))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: np.ndarray) -> Self:
        return replace(self, xyxy=self.xyxy[which], labels=self.labels[which], scores=self.scores[which])


@dataclass(frozen=True, eq=False)
class Detections(Boxes):
    """A detector's output. `finite` is false when its heads gave NaN or Inf, which decoding can hide."""

    finite: bool = True


@dataclass(frozen=True, eq=False)
class Ignored(Boxes):
    """Boxes that need not be found, and whose detections are not mistakes. A `region` [N] excuses any inside it."""

    region: np.ndarray = field(kw_only=True)

    @classmethod
    def of(cls, boxes: Boxes, region: np.ndarray) -> Self:
        return cls(boxes.xyxy, boxes.labels, boxes.scores, region=region)

    def __getitem__(self, which: np.ndarray) -> Self:
        return self.of(super().__getitem__(which), self.region[which])

    def plus(self, boxes: Boxes, region: bool) -> Self:
        columns = (np.concatenate([getattr(self, key), getattr(boxes, key)]) for key in ("xyxy", "labels", "scores"))
        return self.of(Boxes(*columns), np.append(self.region, np.full(len(boxes), region)))


NO_BOXES = Boxes.labelled([])
NONE_IGNORED = Ignored.of(NO_BOXES, np.zeros(0, dtype=bool))


def iou(first: Boxes, second: Boxes, region: np.ndarray | bool = False) -> np.ndarray:
    """Return the [N, M] intersection over union; 0 where a box is empty or not finite.

    Where a second box is a `region` [M], it is the share of the first that lies inside.
    """
    a, b = first.xyxy.astype(np.float64)[:, None], second.xyxy.astype(np.float64)[None]
    with np.errstate(invalid="ignore", divide="ignore"):
        shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)
        own = (a[..., 2:] - a[..., :2]).prod(-1)
        union = np.where(region, own, own + (b[..., 2:] - b[..., :2]).prod(-1) - shared)
        return np.nan_to_num(shared / union, nan=0.0, posinf=0.0, neginf=0.0)
