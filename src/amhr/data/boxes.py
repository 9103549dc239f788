"""The one container for labelled objects and for detections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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


def iou(first: Boxes, second: Boxes) -> np.ndarray:
    """Return the [N, M] intersection over union; 0 where a box is empty or not finite."""
    a, b = first.xyxy.astype(np.float64)[:, None], second.xyxy.astype(np.float64)[None]
    with np.errstate(invalid="ignore", divide="ignore"):
        shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)
        union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
        return np.nan_to_num(shared / union, nan=0.0, posinf=0.0, neginf=0.0)
