"""Set a detector up for faults as a job's settings say: its number format, its exposed layers and its engine."""

import logging
from collections.abc import Iterator, Sequence

from torch import Tensor

from amhr.data.dataset import Dataset, Sample
from amhr.detectors.detector import Detector
from amhr.engine.base import Engine
from amhr.engine.exposure import Exposure
from amhr.engine.fast.engine import FastEngine
from amhr.engine.fast.export import CaptureError
from amhr.engine.reference import ReferenceEngine
from amhr.engine.storage import calibrate
from amhr.engine.survey import Survey
from amhr.faults.bits import is_integer
from amhr.progress import Progress
from amhr.studies.settings import EngineName, FaultSettings

CALIBRATION_IMAGES = 32
NOTABLE_SHARE = 0.01


def calibration_samples(data: Dataset, settings: FaultSettings) -> tuple[Sample, ...]:
    return spread(data.split("train"), CALIBRATION_IMAGES) if is_integer(settings.dtype) else ()


def spread(samples: Sequence[Sample], most: int) -> tuple[Sample, ...]:
    """Take images from all along a split, since datasets are often sorted by scene."""
    count = min(most, len(samples))
    return tuple(samples[number * len(samples) // count] for number in range(count))


def shown(samples: Sequence[Sample], task: str, progress: Progress) -> Iterator[Tensor]:
    for done, sample in enumerate(samples, 1):
        yield sample.image()
        progress(task, done, len(samples))


def expose(detector: Detector, seen: Survey, data: Dataset, settings: FaultSettings, progress: Progress) -> Exposure:
    if "weight" in settings.site and not settings.layers and (gap := unreached_weights(detector, seen, NOTABLE_SHARE)):
        logging.getLogger("amhr").warning("%s", gap)
    layers = [usage.layer for usage in seen.usages.values()]
    images = shown(calibration_samples(data, settings), f"Calibrating {detector.name}", progress)
    storage = calibrate(detector, layers, settings.dtype, images)
    return Exposure(detector, seen, settings.layers, settings.site, storage)


def unreached_weights(detector: Detector, seen: Survey, least: float = 0) -> str | None:
    """Say which parameters lie outside the fault model, if they are more than this share of all."""
    sizes = {name: tensor.numel() for name, tensor in seen.unreached(detector.model).items()}
    count, total = sum(sizes.values()), sum(tensor.numel() for tensor in detector.model.parameters())
    if count <= least * total:
        return None
    return (
        f"Weight faults never hit {count:,} of {total:,} parameters, which belong to no layer that ran. "
        f"The largest such tensor is {max(sizes, key=sizes.__getitem__)}."
    )


def open_engine(exposure: Exposure, name: EngineName, floor: float, sample: Sample) -> tuple[Engine, str | None]:
    """Return the engine, and why it is the reference one if the fast one was asked for."""
    if name == "reference":
        return ReferenceEngine(exposure, floor), None
    try:
        return FastEngine(exposure, floor, sample.image()), None
    except CaptureError as error:
        reason = slow_because(exposure.detector, error)
        logging.getLogger("amhr").warning("%s", reason)
        return ReferenceEngine(exposure, floor), reason


def slow_because(detector: Detector, error: CaptureError) -> str:
    return f"{detector.name} runs on the slow reference engine, a whole inference a trial, because {error}."
