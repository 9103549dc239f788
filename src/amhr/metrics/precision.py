"""mAP at IoU 0.5 by COCO's 101-point rule. Boxes are matched once, so that resampling the images is cheap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from amhr.data.boxes import NONE_IGNORED, Boxes, Ignored, iou
from amhr.metrics.intervals import Interval, bootstrap

MATCH_IOU = 0.5
MAX_DETECTIONS = 100  # for each class in each image
RECALLS = np.linspace(0, 1, 101)


def map50(detections: Sequence[Boxes], objects: Sequence[Boxes], ignored: Sequence[Ignored] = ()) -> float:
    """Return the mean over the classes that have objects. There must be some."""
    return _mean_precision(detections, objects, ignored)(np.ones(len(objects), dtype=np.int64))


def map50_with_interval(
    detections: Sequence[Boxes], objects: Sequence[Boxes], ignored: Sequence[Ignored] = ()
) -> tuple[float, Interval]:
    """Return mAP50 and its bootstrap over images."""
    statistic = _mean_precision(detections, objects, ignored)
    return statistic(np.ones(len(objects), dtype=np.int64)), bootstrap(statistic, len(objects))


def _mean_precision(
    detections: Sequence[Boxes], objects: Sequence[Boxes], ignored: Sequence[Ignored]
) -> Callable[[np.ndarray], float]:
    labels = np.unique(np.concatenate([boxes.labels for boxes in objects]))
    rankings = [_rank(detections, objects, ignored or [NONE_IGNORED] * len(objects), label) for label in labels]

    def statistic(drawn: np.ndarray) -> float:
        values = [ranking.average_precision(drawn) for ranking in rankings if drawn @ ranking.objects]
        return float(np.mean(values)) if values else np.nan

    return statistic


@dataclass(frozen=True)
class _Ranking:
    """One class: each detection's `image` and whether it is a `hit`, best score first, and each image's `objects`."""

    image: np.ndarray
    hit: np.ndarray
    objects: np.ndarray

    def average_precision(self, drawn: np.ndarray) -> float:
        copies = drawn[self.image]
        hits = np.cumsum(copies * self.hit)
        precision = hits / np.maximum(np.cumsum(copies), 1)
        envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
        return float(envelope[np.searchsorted(hits / (drawn @ self.objects), RECALLS)].mean())


def _rank(detections: Sequence[Boxes], objects: Sequence[Boxes], ignored: Sequence[Ignored], label: int) -> _Ranking:
    scores, hits, counts = [], [], []
    for found, truth, others in zip(detections, objects, ignored, strict=True):
        found, truth = found[found.labels == label], truth[truth.labels == label]
        found = found[np.argsort(-found.scores, kind="stable")[:MAX_DETECTIONS]]
        hit = match(iou(found, truth))
        judged = hit | ~excused(found, others)
        scores.append(found.scores[judged])
        hits.append(hit[judged])
        counts.append(len(truth))
    order = np.argsort(-np.concatenate(scores), kind="stable")
    image = np.repeat(np.arange(len(objects)), [len(each) for each in scores])
    return _Ranking(image[order], np.concatenate(hits)[order], np.array(counts))


def excused(found: Boxes, ignored: Ignored) -> np.ndarray:
    """Say for each detection whether an ignored box of its class accounts for it, should it match no object."""
    if not ignored:
        return np.zeros(len(found), dtype=bool)
    return ((iou(found, ignored, ignored.region) >= MATCH_IOU) & (found.labels[:, None] == ignored.labels)).any(1)


def match(overlaps: np.ndarray) -> np.ndarray:
    """Give each detection, in order, the free object that it overlaps most."""
    hit = np.zeros(len(overlaps), dtype=bool)
    for row in np.flatnonzero((overlaps >= MATCH_IOU).any(1)):
        best = overlaps[row].argmax()
        if overlaps[row, best] >= MATCH_IOU:
            hit[row] = True
            overlaps[:, best] = 0
    return hit
