"""Judge one faulty output against the fault-free one."""

from typing import Literal, NamedTuple

import numpy as np

from amhr.data.boxes import Boxes, Detections, iou
from amhr.metrics.criteria import Criteria

MOVE_PIXELS = 0.01
SCORE_CHANGE = 1e-4

Cause = Literal["missed", "ghost", "relabelled", "non-finite"]


class Verdict(NamedTuple):
    sdc: bool
    sdc01: bool
    cause: Cause | None


MASKED = Verdict(sdc=False, sdc01=False, cause=None)


def judge(golden: Detections, faulty: Detections, criteria: Criteria) -> Verdict:
    """Compare the outputs as sets, so that the order of equal scores cannot matter."""
    if faulty is golden:
        return MASKED
    golden, faulty = golden[golden.scores >= criteria.floor], faulty[~(faulty.scores < criteria.floor)]
    reported = golden.scores >= criteria.threshold, ~(faulty.scores < criteria.threshold)  # a NaN score is reported
    same_class = golden.labels[:, None] == faulty.labels
    same_place = _within(golden.xyxy[:, None], faulty.xyxy, MOVE_PIXELS).all(-1)
    # A box clipped to nothing has no IoU even with itself.
    overlap = (same_place | (iou(golden, faulty) >= criteria.iou)) & ~np.isnan(faulty.scores)

    partners = same_class & overlap
    if _all_paired(partners, *reported):
        unchanged = same_class & same_place & _within(golden.scores[:, None], faulty.scores, SCORE_CHANGE)
        return Verdict(sdc=not _all_paired(unchanged, *reported), sdc01=False, cause=None)

    lost, new = ~partners.any(1), ~partners.any(0)
    cause: Cause
    if not _finite(faulty) or (golden.finite and not faulty.finite):
        cause = "non-finite"
    elif _all_paired(partners | (overlap & lost[:, None] & new), *reported):
        cause = "relabelled"
    else:
        cause = "missed" if (lost & reported[0]).any() else "ghost"
    return Verdict(sdc=True, sdc01=True, cause=cause)


def drift(golden: Detections, faulty: Detections, criteria: Criteria) -> float:
    """Return the largest change in the best score that any object gets. A score below the floor counts as the floor."""
    sides = [each[each.scores >= criteria.floor] for each in (golden, faulty)]

    def best(boxes: Boxes, side: Boxes) -> np.ndarray:
        partners = (boxes.labels[:, None] == side.labels) & (iou(boxes, side) >= criteria.iou)
        return np.where(partners, side.scores, criteria.floor).max(1, initial=criteria.floor)

    return float(max(np.abs(best(each, sides[0]) - best(each, sides[1])).max(initial=0) for each in sides))


def _all_paired(pairs: np.ndarray, golden: np.ndarray, faulty: np.ndarray) -> bool:
    """Say whether each marked box of either output has a pair in the [golden, faulty] matrix."""
    return bool(pairs[golden].any(1).all() and pairs[:, faulty].any(0).all())


def _within(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    return np.isclose(a, b, rtol=0, atol=tolerance, equal_nan=True)


def _finite(boxes: Boxes) -> bool:
    return bool(np.isfinite(boxes.xyxy).all() and np.isfinite(boxes.scores).all())
