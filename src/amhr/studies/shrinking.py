"""Refuse scenes that a model shrinks until their objects vanish, since it would then only look robust."""

import logging
from collections.abc import Sequence

import numpy as np

from amhr.data.dataset import Dataset, Sample
from amhr.detectors.detector import Detector
from amhr.errors import InputError

SMALLEST_OBJECT = 5
HARMLESS_SHRINK = 4
DOUBTFUL_SHRINK = 8
MAX_SHRINK = 14
"""For an image without labels. It lets a 12-megapixel photograph into a model for 300 pixels."""
TOLERATED_SHARE = 0.1


def require_visible_objects(detector: Detector, data: Dataset, samples: Sequence[Sample]) -> None:
    if data.options.tile == 0:
        return
    size = detector.blank_image().shape[1:]
    shrinks = {sample: max(np.divide(sorted(sample.shape()), sorted(size))) for sample in samples}
    lost = [sample for sample, shrink in shrinks.items() if _vanishes(sample, shrink, MAX_SHRINK)]
    doubtful = [sample for sample, shrink in shrinks.items() if _vanishes(sample, shrink, DOUBTFUL_SHRINK)]
    if not doubtful:
        return
    worst = max(lost or doubtful, key=shrinks.__getitem__)
    height, width = worst.shape()
    message = (
        f"{detector.name} shrinks {worst.name} ({width:,} × {height:,}) {shrinks[worst]:.0f} times. Objects can vanish "
        f"from {len(doubtful):,} of these {len(shrinks):,} images, and the model would then only look robust. Cut them "
        f"with --tile SIZE, as in --tile {min(size)}, or give --tile 0 if whole images are meant."
    )
    if len(lost) > TOLERATED_SHARE * len(shrinks):
        raise InputError(message)
    logging.getLogger("amhr").warning("%s", message)


def _vanishes(sample: Sample, shrink: float, unlabelled_limit: float) -> bool:
    if shrink <= HARMLESS_SHRINK or not sample.objects:
        return shrink > unlabelled_limit
    sides = np.sqrt((sample.objects.xyxy[:, 2:] - sample.objects.xyxy[:, :2]).prod(1))
    return bool(np.median(sides) / shrink < SMALLEST_OBJECT)
