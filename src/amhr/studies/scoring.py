"""Decide whether a detector's output can be held against a dataset's labels."""

from collections.abc import Iterable, Sequence

from amhr.data.boxes import Boxes
from amhr.data.dataset import Dataset, Sample
from amhr.detectors.detector import Detector
from amhr.metrics.criteria import DEFAULT_CRITERIA


def why_unscorable(
    detector: Detector, data: Dataset, samples: Sequence[Sample], found: Iterable[Boxes] = ()
) -> str | None:
    """A model that does not tell its classes is judged by the labels in what it has `found` without faults."""
    if not any(sample.objects for sample in samples):
        return f"These {len(samples)} images have no labelled object, so they have no mAP. Use images that do."
    classes = detector.classes()
    if classes is None:
        labels = {int(label) for boxes in found for label in boxes.labels[boxes.scores >= DEFAULT_CRITERIA.threshold]}
        if strays := sorted(labels - set(range(1, len(data.classes) + 1))):
            return (
                f"{detector.name} gives label {strays[0]}, and the classes of {data.name} run from 1 to "
                f"{len(data.classes)}, so its mAP would mean nothing. Count the model's labels as the data does."
            )
    elif classes != len(data.classes):
        return (
            f"{detector.name} has {classes} classes and {data.name} has {len(data.classes)}, so its mAP would mean "
            "nothing. Use the data that the model was trained for."
        )
    return None
