"""What every stored job shares: its identity, its folder and the head of its summary."""

import hashlib
import json
import logging
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from amhr.campaign.folder import SUMMARY, RunFolder, open_run
from amhr.data.dataset import DataOptions, Dataset, Sample
from amhr.data.text import read_text
from amhr.detectors.detector import Detector, Source
from amhr.detectors.identity import fingerprint_model
from amhr.errors import InputError
from amhr.stored import Record, Versioned
from amhr.studies.bench import calibration_samples
from amhr.studies.settings import FaultSettings, Out, Under
from amhr.studies.shrinking import require_visible_objects

IMAGES_FILE = "images.json"
TOLERATED_COPIES = 0.05

_LIBRARIES = ("amhr", "torch", "torchvision", "numpy", "pillow")


class Summary(Versioned):
    """`model` and `data` are names, for people, and the sources open them again. The fingerprints say what was used."""

    command: str
    model: str
    data: str
    model_source: Source | None
    data_source: str | None
    data_options: DataOptions = DataOptions()
    synthetic: bool
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    versions: dict[str, str]
    seconds: float


class AnySummary(Summary):
    """Any command's summary, without its results."""

    model_config = ConfigDict(extra="ignore", title="summary")


class Images(Versioned):
    """The fingerprint of each image that a run read, by name."""

    images: dict[str, str]


class Job:
    """Make it before the model has run, since a model may remember what it has seen. `inputs` are more fingerprints."""

    def __init__(
        self,
        command: str,
        detector: Detector,
        data: Dataset,
        samples: Sequence[Sample],
        settings: Record,
        **inputs: str,
    ) -> None:
        self._started = time.perf_counter()
        require_visible_objects(detector, data, samples)
        if data.misfit:
            logging.getLogger("amhr").warning("This run has no mAP. %s", data.misfit)
            inputs["labels"] = digest("unfit")  # so that the run is not taken for the same once they fit
        read = [*(calibration_samples(data, settings) if isinstance(settings, FaultSettings) else ()), *samples]
        self.images = Images(images={sample.name: sample.fingerprint() for sample in read})
        self.fingerprints = fingerprints = {
            "model": fingerprint_model(detector.model),
            "data": digest([(sample.name, self.images.images[sample.name]) for sample in read]),
            **inputs,
        }
        values = settings.model_dump(mode="json")
        self._identity = {"command": command, **values} | {
            f"{key} fingerprint": fingerprints[key] for key in fingerprints
        }
        self.head = {
            "command": command,
            "model": detector.name,
            "data": data.name,
            "model_source": detector.source,
            "data_source": data.source,
            "data_options": data.options,
            "synthetic": data.synthetic,
            "settings": values,
            "fingerprints": fingerprints,
        }

    def require_held_out(self, train: Sequence[Sample], test: Sequence[Sample]) -> None:
        """Splits share no file, but a file may have been copied. Published datasets hold a few such pairs."""
        prints = self.images.images
        seen = {prints[sample.name]: sample for sample in train}
        if copies := [sample for sample in test if prints[sample.name] in seen]:
            message = (
                f"{len(copies):,} of {len(test):,} test images are copies of training images, and so not held out. "
                f"{copies[0].place} is one of {seen[prints[copies[0].name]].place}. Remove them from one split."
            )
            if len(copies) > TOLERATED_COPIES * len(test):
                raise InputError(message)
            logging.getLogger("amhr").warning("%s", message)

    @contextmanager
    def open(self, out: Out) -> Iterator["Run"]:
        """Claim or resume the job's folder."""
        if isinstance(out, Under):
            out = out.parent / f"{self._identity['command']}-{digest(self._identity)[:8]}"
        kept = None if out is None else Path(out).expanduser()
        with open_run(kept, self._identity, self._started) as folder:
            yield Run(self, folder, kept)


@dataclass(frozen=True)
class Run:
    """`kept` is the run folder, or None when the caller gave none."""

    job: Job
    folder: RunFolder
    kept: Path | None

    @property
    def complete(self) -> bool:
        return self.folder.has(SUMMARY)

    def finish(self, kind: type[Summary], **results: Any) -> None:
        versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
        self.folder.write(IMAGES_FILE, self.job.images.to_json())
        self.folder.finish(kind(**self.job.head, versions=versions, seconds=self.folder.seconds, **results).to_json())

    def summary[S: Summary](self, kind: type[S]) -> S:
        return kind.parse(read_text(self.folder.path / SUMMARY), self.folder.path / SUMMARY)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
