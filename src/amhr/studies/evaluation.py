"""Measure a detector's mAP, fault-free or under many faults."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from amhr.campaign.detections import Barrage, fault_free_detections
from amhr.data.dataset import Dataset
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.engine.survey import survey
from amhr.errors import InputError
from amhr.faults.bits import Dtype
from amhr.faults.sampling import Sampling
from amhr.metrics.intervals import Interval, Spread
from amhr.metrics.precision import map50, map50_with_interval
from amhr.progress import Progress, silent
from amhr.studies.bench import expose, open_engine
from amhr.studies.borrowing import borrowing
from amhr.studies.job import Job, Summary
from amhr.studies.scoring import truth, why_misleading, why_unscorable
from amhr.studies.settings import REPEATS, EngineName, EvalSettings, Out, Sites, Split


class EvalSummary(Summary):
    """`map50` is the mean `under_faults` if there were any, and otherwise the fault-free one."""

    map50: float
    fault_free_map50: float
    fault_free_interval: Interval
    under_faults: Spread | None
    fallback: str | None


@dataclass(frozen=True)
class Evaluation:
    summary: EvalSummary
    folder: Path | None

    @property
    def map50(self) -> float:
        return self.summary.map50


@borrowing
def evaluate(
    detector: Detector | nn.Module,
    data: Dataset,
    *,
    faults: int | None = None,
    repeats: int = REPEATS,
    site: Sites = "feature",
    bits: str | int = "all",
    adjacent: int = 1,
    dtype: Dtype = "float32",
    sampling: Sampling = "element",
    layers: Sequence[str] = (),
    split: Split = "test",
    images: int | None = None,
    engine: EngineName = "fast",
    seed: int = 0,
    out: Out = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score the detections at IoU 0.5, with `faults` in each inference. With `out`, the run is stored and resumes."""
    settings = EvalSettings.among(locals() | {"faults": faults or 0})
    usual = {"site": ("feature",), "bits": "all", "adjacent": 1, "sampling": "element", "layers": ()}
    if faults is None and (idle := [name for name, value in usual.items() if getattr(settings, name) != value]):
        raise InputError(f"--{idle[0]} describes faults, and none were asked for. Add --faults M, or leave it out.")
    detector, samples = as_detector(detector), data.split(settings.split, settings.images)
    if problem := why_unscorable(detector, data, samples):
        raise InputError(problem)
    job = Job("eval", detector, data, samples, settings)
    seen = survey(detector, samples[0].image())
    seen.matching(settings.layers)
    with job.open(out) as run:
        if not run.complete:
            exposure, labels = expose(detector, seen, data, settings, progress), truth(samples)
            spread, fallback = None, None
            if settings.faults:
                chosen, fallback = open_engine(exposure, settings.engine, 0, samples[0])
                barrage = Barrage(chosen, settings.sampler, settings.faults, settings.repeats)
                spread = Spread.of(
                    [map50(each, *labels) for each in barrage.run(samples, "eval", run.folder, progress)]
                )
            found = fault_free_detections(exposure, samples, "eval", run.folder, "Detecting", progress)
            if problem := why_misleading(detector, data, samples, found):
                raise InputError(problem)
            value, interval = map50_with_interval(found, *labels)
            run.finish(
                EvalSummary,
                map50=spread.mean if spread else value,
                fault_free_map50=value,
                fault_free_interval=interval,
                under_faults=spread,
                fallback=fallback,
            )
        return Evaluation(run.summary(EvalSummary), run.kept)
