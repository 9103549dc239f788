"""What every stored job shares: its identity, its folder and the head of its summary."""

import hashlib
import json
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from amhr.campaign.folder import SUMMARY, RunFolder, open_run
from amhr.data.dataset import Dataset, Sample, fingerprint_samples
from amhr.data.text import read_text
from amhr.detectors.detector import Detector
from amhr.detectors.identity import fingerprint_model
from amhr.stored import Record, Versioned
from amhr.studies.settings import ImageSettings, Out, Under


class Summary(Versioned):
    """`model` and `data` are names, for people. The fingerprints say what was really used."""

    command: str
    model: str
    data: str
    synthetic: bool
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    versions: dict[str, str]
    seconds: float


S = TypeVar("S", bound=Summary)


@dataclass(frozen=True)
class Job:
    """`kept` is the run folder, or None when the caller gave none."""

    folder: RunFolder
    kept: Path | None
    head: dict[str, Any]

    @property
    def complete(self) -> bool:
        return self.folder.has(SUMMARY)

    def finish(self, kind: type[Summary], **results: Any) -> None:
        versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
        self.folder.finish(kind(**self.head, versions=versions, seconds=self.folder.seconds, **results).to_json())

    def summary(self, kind: type[S]) -> S:
        return kind.parse(read_text(self.folder.path / SUMMARY), self.folder.path / SUMMARY)


_LIBRARIES = ("amhr", "torch", "torchvision", "numpy", "pillow")


@contextmanager
def open_job(
    command: str,
    detector: Detector,
    data: Dataset,
    samples: Sequence[Sample],
    settings: ImageSettings,
    out: Out,
    plan: Record | None = None,
) -> Iterator[Job]:
    """Claim or resume the folder for a job that reads these samples."""
    started = time.perf_counter()
    fingerprints = {"model": fingerprint_model(detector.model), "data": fingerprint_samples(samples)}
    if plan is not None:
        fingerprints["plan"] = hashlib.sha256(plan.to_json()).hexdigest()
    values = settings.model_dump(mode="json")
    identity = {"command": command, **values, **{f"{key} fingerprint": value for key, value in fingerprints.items()}}
    if isinstance(out, Under):
        out = out.parent / f"{command}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]}"
    kept = None if out is None else Path(out).expanduser()
    head = {
        "command": command,
        "model": detector.name,
        "data": data.name,
        "synthetic": data.synthetic,
        "settings": values,
        "fingerprints": fingerprints,
    }
    with open_run(kept, identity, started) as folder:
        yield Job(folder, kept, head)
