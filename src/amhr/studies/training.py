"""Train one of the paper's detectors, for a number of epochs or minutes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from amhr.data.dataset import Dataset
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.detectors.trainable.backbones import IMAGENET, RANDOM
from amhr.detectors.trainable.blueprint import Blueprint
from amhr.detectors.trainable.catalogue import architecture as named
from amhr.errors import InputError
from amhr.metrics.intervals import Interval
from amhr.progress import Progress, silent
from amhr.protect.model_file import encode_trained
from amhr.studies.bench import spread
from amhr.studies.fitting import require_dataset
from amhr.studies.job import Job, Summary
from amhr.studies.models import load_detector
from amhr.studies.settings import Out
from amhr.studies.training_course import Check, Course
from amhr.studies.training_settings import TrainSettings
from amhr.training.start import blueprint_for, start
from amhr.training.trainer import Trainer, has_bfloat16

MODEL_FILE = "model.safetensors"
MEASURED_IMAGES = 64


class TrainSummary(Summary):
    """`map50` is of the stored model, on the whole test split."""

    map50: float
    interval: Interval
    blueprint: Blueprint
    steps: int
    epochs: float
    mixed_precision: bool
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class Training:
    summary: TrainSummary
    detector: Detector
    folder: Path | None

    @property
    def map50(self) -> float:
        return self.summary.map50


def train(
    architecture: str,
    data: Dataset,
    *,
    epochs: float | None = None,
    minutes: float | None = None,
    backbone: str | Path = IMAGENET,
    size: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    device: str = "cpu",
    mixed_precision: bool | None = None,
    seed: int = 0,
    out: Out = None,
    progress: Progress = silent,
    on_check: Callable[[Check], None] = lambda check: None,
) -> Training:
    """Train until either limit, and score the last weights on the test split. With `out`, it is stored and resumes."""
    settings = TrainSettings.among(locals() | {"backbone": backbone if backbone in (IMAGENET, RANDOM) else "file"})
    kind, where = named(architecture), _device(settings.device)
    for split in ("train", "test"):
        if not any(sample.objects for sample in require_dataset(data).split(split)):
            raise InputError(f"The {split} split of {data.name} has no labelled object. Training needs some in both.")
    data = data.with_channels(data.bands())
    blueprint = blueprint_for(architecture, data.classes, spread(data.train, MEASURED_IMAGES), settings.size)
    mixed = has_bfloat16(where) if settings.mixed_precision is None else settings.mixed_precision
    with torch.random.fork_rng([where] if where.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        first = start(blueprint, str(backbone))
        untrained = as_detector(first.model, architecture)
        job = Job("train", untrained, data, data.train + data.test, settings)
        job.require_held_out(data.train, data.test)
        with job.open(out) as run:
            file = run.folder.path / MODEL_FILE
            if not run.complete:
                frozen = first.early if where.type == "cpu" else []
                rate = settings.learning_rate or kind.rate
                trainer = Trainer(first.model, first.slower, frozen, rate, where, mixed)
                course = Course(trainer, blueprint, data, settings, run.folder)
                end = course.run(progress, on_check)
                run.folder.write(MODEL_FILE, encode_trained(blueprint, trainer.weights()))
                map50, interval = course.score(data.test, progress)
                run.finish(
                    TrainSummary,
                    map50=map50,
                    interval=interval,
                    blueprint=blueprint,
                    steps=end.steps,
                    epochs=course.epochs(end.steps),
                    mixed_precision=mixed,
                    checks=end.checks,
                )
            detector = load_detector(file)
            detector = detector if run.kept else replace(detector, name=architecture, source=None)
            return Training(run.summary(TrainSummary), detector, run.kept)


def _device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device {name} was asked for, and torch finds {torch.cuda.device_count()} GPUs. Use cpu.")
    return device
