"""Measure how often one flipped bit changes a detector's output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from torch import nn

from amhr.data.dataset import Dataset
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.engine.survey import survey
from amhr.faults.sampling import Sampling
from amhr.metrics.criteria import DEFAULT_CRITERIA, Criteria
from amhr.metrics.intervals import Rate
from amhr.progress import Progress, silent
from amhr.studies.campaigns import TRIALS_FILE, Findings, count_findings, make_campaign
from amhr.studies.job import Summary, open_job
from amhr.studies.settings import INJECT_TRIALS, EngineName, InjectSettings, Out, Site, Split


class InjectSummary(Findings, Summary):
    pass


@dataclass(frozen=True)
class Injection:
    """`trials` has a row for each trial, as `trials.parquet` does."""

    summary: InjectSummary
    trials: pa.Table = field(repr=False)
    folder: Path | None

    @property
    def sdc(self) -> Rate:
        return self.summary.sdc

    @property
    def sdc01(self) -> Rate:
        return self.summary.sdc01


def inject(
    detector: Detector | nn.Module,
    data: Dataset,
    *,
    trials: int = INJECT_TRIALS,
    site: Site = "feature",
    bits: str | int = "all",
    sampling: Sampling = "element",
    layers: Sequence[str] = (),
    split: Split = "test",
    images: int | None = None,
    criteria: Criteria = DEFAULT_CRITERIA,
    engine: EngineName = "fast",
    seed: int = 0,
    out: Out = None,
    progress: Progress = silent,
) -> Injection:
    """Run single-fault trials, spread evenly over the images. With `out`, the run is stored there and resumes."""
    settings = InjectSettings.checked(
        trials=trials,
        site=site,
        bits=bits,
        sampling=sampling,
        layers=layers,
        split=split,
        images=images,
        criteria=criteria,
        engine=engine,
        seed=seed,
    )
    detector, samples = as_detector(detector), data.split(settings.split, settings.images)
    paths = [usage.layer.path for usage in survey(detector, samples[0].image(), settings.layers)]
    with open_job("inject", detector, data, samples, settings, out) as job:
        if not job.complete:
            table = make_campaign("inject", detector, paths, samples, settings).run(job.folder, "Injecting", progress)
            job.folder.write_table(TRIALS_FILE, table)
            job.finish(InjectSummary, **dict(count_findings(table)))
        return Injection(job.summary(InjectSummary), job.folder.read_table(TRIALS_FILE), job.kept)
