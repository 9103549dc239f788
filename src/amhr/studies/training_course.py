"""Take a training from its last checkpoint to its limit, scoring it on the way."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from amhr.campaign.folder import RunFolder, part
from amhr.data.dataset import Dataset, Sample
from amhr.detectors.adapters import as_detector
from amhr.detectors.trainable.blueprint import Blueprint
from amhr.detectors.trainable.catalogue import architecture as named
from amhr.detectors.trainable.catalogue import blank
from amhr.detectors.weights import encode_weights, load_weights, read_weights
from amhr.metrics.intervals import Interval
from amhr.metrics.precision import map50_with_interval
from amhr.progress import Progress, silent
from amhr.stored import Record, Versioned
from amhr.studies.bench import shown, spread
from amhr.studies.scoring import truth
from amhr.studies.training_settings import TrainSettings
from amhr.training.mosaics import Mosaics
from amhr.training.trainer import Trainer

CHECKS = 5
CHECK_IMAGES = 32
CHECKPOINT_SECONDS = 60

_CHECKPOINT = part("checkpoint.safetensors")


class Check(Record):
    """mAP50 part of the way, on a few test images. `loss` is the mean since the check before."""

    epochs: float
    seconds: float
    loss: float
    map50: float
    images: int


class Position(Versioned):
    """How far a training has come. `losses` are those of the steps since the last check."""

    steps: int = 0
    seconds: float = 0.0
    losses: tuple[float, ...] = ()
    checks: tuple[Check, ...] = ()


class Course:
    """A step depends only on its number, the seed and its rate."""

    def __init__(
        self, trainer: Trainer, blueprint: Blueprint, data: Dataset, settings: TrainSettings, folder: RunFolder
    ) -> None:
        self._trainer, self._blueprint, self._data = trainer, blueprint, data
        self._settings, self._folder = settings, folder
        self._mosaics = Mosaics(data.train, blueprint.size, named(blueprint.architecture).zoom)
        self._batch = settings.batch_for(blueprint.size)

    def epochs(self, steps: int) -> float:
        return steps * self._batch / len(self._data.train)

    def run(self, progress: Progress, on_check: Callable[[Check], None]) -> Position:
        at = self._resume()
        began = time.perf_counter() - at.seconds
        saved = at.seconds
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while (done := self._share(at)) < 1:
                seeds = [(self._settings.seed, at.steps, number) for number in range(self._batch)]
                torch.manual_seed(np.random.SeedSequence(seeds[0]).generate_state(1)[0])
                loss = self._trainer.step(list(pool.map(self._mosaics.draw, seeds)), done)
                update = {"steps": at.steps + 1, "seconds": time.perf_counter() - began, "losses": (*at.losses, loss)}
                at = at.model_copy(update=update)
                if int(CHECKS * done) < int(CHECKS * self._share(at)) < CHECKS:
                    at = at.model_copy(update={"losses": (), "checks": (*at.checks, self._check(at))})
                    on_check(at.checks[-1])
                if at.seconds - saved >= CHECKPOINT_SECONDS or self._share(at) >= 1:
                    self._folder.write(_CHECKPOINT, encode_weights(self._trainer.state(), {"at": at.model_dump_json()}))
                    saved = at.seconds
                progress("Training, per cent", min(math.floor(100 * self._share(at)), 100), 100)
        return at

    def _share(self, at: Position) -> float:
        return self._settings.share(self.epochs(at.steps), at.seconds)

    def _resume(self) -> Position:
        if not self._folder.has(_CHECKPOINT):
            return Position()
        path = self._folder.path / _CHECKPOINT
        state, metadata = read_weights(path)
        self._trainer.restore(state)
        return Position.parse(metadata["at"], path)

    def score(self, samples: Sequence[Sample], progress: Progress) -> tuple[float, Interval]:
        """Return the mAP50 of the weights so far, in the model that a file of them would give."""
        model = blank(self._blueprint)
        load_weights(model, self._trainer.weights(), "The model")
        detector = as_detector(model, self._blueprint.architecture)
        return map50_with_interval(list(map(detector.detect, shown(samples, "Scoring", progress))), *truth(samples))

    def _check(self, at: Position) -> Check:
        some = spread([sample for sample in self._data.test if sample.objects], CHECK_IMAGES)
        found, _ = self.score(some, silent)
        loss = float(np.mean(at.losses))
        return Check(epochs=self.epochs(at.steps), seconds=at.seconds, loss=loss, map50=found, images=len(some))
