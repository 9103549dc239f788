"""Run one recorded trial again."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from PIL.Image import Image
from pydantic import ConfigDict
from torch import nn

from amhr.atomic import write_atomically
from amhr.campaign.folder import SUMMARY
from amhr.campaign.tables import row_fault
from amhr.data.boxes import Boxes
from amhr.data.dataset import Dataset, Sample
from amhr.data.load import Classes, load_dataset
from amhr.data.text import read_text
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.detectors.identity import fingerprint_model
from amhr.engine.reference import ReferenceEngine
from amhr.engine.survey import survey
from amhr.errors import InputError
from amhr.faults.fault import Site
from amhr.metrics.verdict import judge
from amhr.progress import Progress, silent
from amhr.protect.original import is_hardened
from amhr.protect.plan import Plan
from amhr.report.boxes import as_png, side_by_side
from amhr.stored import Record, Versioned
from amhr.studies.bench import calibration_samples, expose
from amhr.studies.borrowing import borrowed
from amhr.studies.campaigns import TRIALS_FILE
from amhr.studies.fitting import fit_data
from amhr.studies.hardening import BEFORE_FILE, PLAN_FILE
from amhr.studies.job import IMAGES_FILE, AnySummary, Images, Summary
from amhr.studies.mission import before_and_after
from amhr.studies.models import reopen
from amhr.studies.settings import InjectSettings


class Judged(Record):
    sdc: bool
    sdc01: bool
    cause: str | None


class ReplaySummary(Judged, Versioned):
    """The verdict is that of the replay, and `recorded` is the run's. In JSON, NaN and Inf are strings."""

    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="strings")

    trial: int
    image: str
    site: Site
    layer: str
    call: int
    parameter: str | None
    index: list[int]
    bit: int
    adjacent: int
    dtype: str
    before: float
    after: float
    recorded: Judged
    picture: Path


@dataclass(frozen=True)
class Replay:
    """`golden` and `faulty` hold every detection. `picture` shows those that reach the threshold."""

    summary: ReplaySummary
    golden: Boxes = field(repr=False)
    faulty: Boxes = field(repr=False)
    picture: Image = field(repr=False)


def replay(
    run: str | Path,
    trial: int,
    *,
    detector: Detector | nn.Module | None = None,
    data: Dataset | str | Path | None = None,
    image_dir: str | Path | None = None,
    classes: Classes | None = None,
    tile: int | None = None,
    original: bool = False,
    out: str | Path | None = None,
    progress: Progress = silent,
) -> Replay:
    """Run a trial on the reference engine, and save its picture in `out`: a folder or a .png, by default the run's.

    `detector` and `data` are needed where the run's own cannot be opened again. A path is opened with the run's
    `image_dir`, `classes` and `tile`, unless others are given. A run with a hardened model is replayed on that, or with
    `original` on the one that it was made from.
    """
    folder = Path(run).expanduser()
    if not (folder / SUMMARY).is_file() or not (folder / TRIALS_FILE).is_file():
        raise InputError(f"{folder} holds no finished run with trials. Give the folder of an `inject` or `harden` run.")
    head = AnySummary.parse(read_text(folder / SUMMARY), folder / SUMMARY)
    settings = InjectSettings.among(head.settings)
    hardening = head.command == "harden" or (folder / BEFORE_FILE).is_file()
    row = _row(folder / (BEFORE_FILE if hardening and original else TRIALS_FILE), trial)
    detector = _same_detector(head, detector)
    if hardening:
        planned = not original and not is_hardened(detector.model)
        models = before_and_after(detector, Plan.read(folder / PLAN_FILE) if planned else None)
        detector = models["original" if original else "hardened"]
    data = fit_data(detector, _reopen_data(head, data, image_dir=image_dir, classes=classes, tile=tile))
    sample = _same_sample(data, folder, row["image"], settings)

    fault, image = row_fault(row), sample.image()
    with borrowed(detector.model):
        exposure = expose(detector, survey(detector, image), data, settings, progress)
        visit = ReferenceEngine(exposure, 0).visit(image)
        (outcome,) = visit.run([fault])
    if outcome is None:
        raise InputError(f"Trial {trial} did not fire this time: {fault.place} has fewer RoIs than in the run.")
    verdict = judge(visit.golden, outcome.detections, settings.criteria)

    threshold, names = settings.criteria.threshold, detector.class_names() or (() if data.misfit else data.classes)
    after = f"trial {trial}: {verdict.cause or ('changed' if verdict.sdc else 'unchanged')}"
    picture = side_by_side(image, {"fault-free": visit.golden, after: outcome.detections}, names, threshold)
    path = Path(out or folder).expanduser()
    if path.suffix.casefold() != ".png":
        path /= f"replay-{trial}{'-original' if hardening and original else ''}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, as_png(picture))
    summary = ReplaySummary.among(
        row
        | verdict._asdict()
        | {"before": outcome.before, "after": outcome.after, "recorded": Judged.among(row), "picture": path}
    )
    return Replay(summary, visit.golden, outcome.detections, picture)


def _row(path: Path, trial: int) -> dict[str, Any]:
    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
        numbers = table["trial"].to_numpy()
    except (pa.ArrowException, KeyError):
        raise InputError(f"{path} is damaged. Restore it, or run the job again in another folder.") from None
    rows = table.filter(numbers == trial).to_pylist()
    if not rows:
        raise InputError(f"{path} has no trial {trial}. Its trials lie between {numbers.min()} and {numbers.max()}.")
    return rows[0]


def _same_detector(head: Summary, given: Detector | nn.Module | None) -> Detector:
    if given is not None:
        detector = as_detector(given)
    elif head.model_source is not None:
        detector = reopen(head.model_source)
    else:
        raise InputError(f"This run was given {head.model} as a Python object. Give it again, with --model.")
    if fingerprint_model(detector.model) != head.fingerprints.get("model"):
        raise InputError(f"{detector.name} is not the model that this run used. Give that one, with --model.")
    return detector


def _reopen_data(head: Summary, data: Dataset | str | Path | None, **options: Any) -> Dataset:
    given = {key: value for key, value in options.items() if value is not None}
    if not isinstance(data, str | Path | None):
        if given:
            raise InputError(f"This dataset is already open. Give {next(iter(given))} to amhr.load_dataset.")
        return data
    try:
        return load_dataset(data or head.data_source or head.data, **dict(head.data_options) | given)
    except InputError as error:
        raise InputError(f"{error} If the run's data has moved, give it with --data or --image-dir.") from None


def _same_sample(data: Dataset, folder: Path, name: str, settings: InjectSettings) -> Sample:
    used = Images.parse(read_text(folder / IMAGES_FILE), folder / IMAGES_FILE).images
    samples = {sample.name: sample for sample in data.all}
    for each in (name, *(sample.name for sample in calibration_samples(data, settings))):
        if each not in samples or samples[each].fingerprint() != used.get(each):
            raise InputError(f"{each} in {data.name} is not as this run read it. Give the run's data, with --data.")
    return samples[name]
