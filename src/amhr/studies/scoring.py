"""Decide whether a detector's output can be held against a dataset's labels."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from amhr.data.boxes import Boxes, Ignored, iou
from amhr.data.dataset import Dataset, Sample
from amhr.detectors.detector import Detector
from amhr.metrics.criteria import DEFAULT_CRITERIA
from amhr.metrics.precision import MATCH_IOU

LEAST_EVIDENCE = 10
LEAST_OF_A_CLASS = 5
CLEAR_SHARE = 0.8

Pairs = Counter[tuple[int, int]]
"""How often an object with the first label was found under the second."""


def why_unscorable(
    detector: Detector, data: Dataset, samples: Sequence[Sample], found: Iterable[Boxes] = ()
) -> str | None:
    """`data` is fitted. A model that does not tell its classes is judged by what it has `found` without faults."""
    if not data.labelled:
        return (
            f"{data.name} has no labels that amhr reads, and mAP needs them. Give NWPU VHR-10, COCO, Pascal VOC, "
            "YOLO or DOTA data, or use `amhr inject`, which needs none."
        )
    if data.misfit:
        return data.misfit
    if not any(sample.objects for sample in samples):
        return f"These {len(samples)} images have no labelled object, so they have no mAP. Use images that do."
    if detector.classes() is None:
        labels = {int(label) for boxes in found for label in boxes.labels[boxes.scores >= DEFAULT_CRITERIA.threshold]}
        if strays := sorted(labels - set(range(1, len(data.classes) + 1))):
            return (
                f"{detector.name} gives label {strays[0]}, and the classes of {data.name} run from 1 to "
                f"{len(data.classes)}, so its mAP would mean nothing. Count the model's labels as the data does."
            )
    return None


def why_misleading(detector: Detector, data: Dataset, samples: Sequence[Sample], found: Sequence[Boxes]) -> str | None:
    """Given each sample's fault-free detections, also notice a model that finds the objects under other numbers."""
    if problem := why_unscorable(detector, data, samples, found):
        return problem
    pairs: Pairs = Counter()
    for boxes, sample in zip(found, samples, strict=True):
        boxes = boxes[boxes.scores >= DEFAULT_CRITERIA.threshold]
        detections, objects = np.nonzero(iou(boxes, sample.objects) >= MATCH_IOU)
        pairs.update(zip(sample.objects.labels[objects].tolist(), boxes.labels[detections].tolist(), strict=True))
    crossed = [] if detector.class_names() else _crossed(pairs)
    # One crossed class may be the model's own mistake, unless its place was typed by hand.
    if len(crossed) < (1 if data.options.classes else 2) and not _mostly_renumbered(pairs):
        return None
    label, given = (crossed or [pair for pair, _ in pairs.most_common() if pair[0] != pair[1]])[0]
    return (
        f"{detector.name} finds the objects of {data.name} under other labels: it gives {given} for "
        f"{data.classes[label - 1]!r}, which is {label}, so its mAP would mean nothing. List the model's classes in "
        "its order in a file given with --classes or, if the order is right, use more images."
    )


def _mostly_renumbered(pairs: Pairs) -> bool:
    """A weak model spreads each of its labels over many classes, where other numbering ties it to one."""
    agreeing = sum(count for (label, given), count in pairs.items() if label == given)
    usual = {given: count for (_, given), count in reversed(pairs.most_common())}
    return sum(usual.values()) >= max(LEAST_EVIDENCE, CLEAR_SHARE * pairs.total()) and agreeing <= pairs.total() / 2


def _crossed(pairs: Pairs) -> list[tuple[int, int]]:
    """Return each class and other label that nearly always go together, however common the classes in place are."""
    return [
        (label, given)
        for (label, given), count in pairs.most_common()
        if label != given
        and count >= LEAST_OF_A_CLASS
        and count >= CLEAR_SHARE * sum(n for pair, n in pairs.items() if pair[0] == label or pair[1] == given)
    ]


def truth(samples: Sequence[Sample]) -> tuple[list[Boxes], list[Ignored]]:
    """Return what mAP holds detections against."""
    return [sample.objects for sample in samples], [sample.ignored for sample in samples]
