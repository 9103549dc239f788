"""Measure a detector's fault-free mAP."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from amhr.campaign.campaign import fault_free_detections
from amhr.data.dataset import Dataset
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.errors import InputError
from amhr.metrics.intervals import Interval
from amhr.metrics.precision import map50
from amhr.progress import Progress, silent
from amhr.studies.job import Summary, open_job
from amhr.studies.settings import ImageSettings, Out, Split


class EvalSummary(Summary):
    map50: float
    map50_interval: Interval


@dataclass(frozen=True)
class Evaluation:
    summary: EvalSummary
    folder: Path | None

    @property
    def map50(self) -> float:
        return self.summary.map50


def evaluate(
    detector: Detector | nn.Module,
    data: Dataset,
    *,
    split: Split = "test",
    images: int | None = None,
    out: Out = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score the model's own detections at IoU 0.5. With `out`, the run is stored there and resumes."""
    settings = ImageSettings.checked(split=split, images=images)
    detector, samples = as_detector(detector), data.split(settings.split, settings.images)
    objects = [sample.objects for sample in samples]
    if not any(objects):
        raise InputError(
            f"These {len(samples)} images have no labelled object, so they have no mAP. Use images that do."
        )
    if (classes := detector.classes()) != len(data.classes):
        raise InputError(
            f"{detector.name} has {classes} classes and {data.name} has {len(data.classes)}, so its mAP would mean "
            "nothing. Use the data that the model was trained for."
        )
    with open_job("eval", detector, data, samples, settings, out) as job:
        if not job.complete:
            found = fault_free_detections(detector.detect, samples, "eval", job.folder, "Detecting", progress)
            value, interval = map50(found, objects)
            job.finish(EvalSummary, map50=value, map50_interval=interval)
        return Evaluation(job.summary(EvalSummary), job.kept)
