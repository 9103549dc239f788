"""Count a detector's mistakes against the labels, for Intel's IVMOD rate."""

from typing import NamedTuple

import numpy as np

from amhr.data.boxes import NONE_IGNORED, Boxes, Ignored, iou
from amhr.metrics.precision import excused, match


class Mistakes(NamedTuple):
    false_positives: int
    misses: int

    def exceed(self, other: "Mistakes") -> bool:
        return self.false_positives > other.false_positives or self.misses > other.misses


def detected(found: Boxes, objects: Boxes, threshold: float) -> np.ndarray:
    """Say for each object whether a reported box of its class overlaps it by half."""
    found = found[found.scores >= threshold]
    return ((iou(found, objects) >= 0.5) & (found.labels[:, None] == objects.labels)).any(0)


def count_mistakes(found: Boxes, objects: Boxes, threshold: float, ignored: Ignored = NONE_IGNORED) -> Mistakes:
    found = found[~(found.scores < threshold)]  # a NaN score is reported
    found = found[np.argsort(-found.scores, kind="stable")]
    hit = match(iou(found, objects) * (found.labels[:, None] == objects.labels))
    return Mistakes(int((~hit & ~excused(found, ignored)).sum()), len(objects) - int(hit.sum()))
