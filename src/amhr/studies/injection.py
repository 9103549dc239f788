"""Measure how often one fault changes a detector's output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from torch import nn

from amhr.campaign.fault_list import FaultList
from amhr.data.dataset import Dataset
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.engine.survey import survey
from amhr.faults.bits import Dtype
from amhr.faults.sampling import Sampling
from amhr.metrics.criteria import DEFAULT_CRITERIA, Criteria
from amhr.metrics.intervals import Rate
from amhr.metrics.stopping import is_precise
from amhr.progress import Progress, silent
from amhr.studies.bench import expose
from amhr.studies.borrowing import borrowing
from amhr.studies.campaigns import TRIALS_FILE, Study
from amhr.studies.findings import Breakdowns, Findings
from amhr.studies.job import Job, Summary
from amhr.studies.listed import listed_defaults, listed_samples
from amhr.studies.settings import INJECT_TRIALS, MAX_TRIALS, EngineName, InjectSettings, Out, Sites, Split


class InjectSummary(Findings, Summary):
    """`precision_reached` is None when none was asked for."""

    precision_reached: bool | None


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

    @property
    def ivmod(self) -> Rate | None:
        return self.summary.ivmod

    @property
    def breakdowns(self) -> Breakdowns:
        return self.summary.breakdowns


@borrowing
def inject(
    detector: Detector | nn.Module,
    data: Dataset,
    *,
    trials: int | None = None,
    precision: float | None = None,
    faults_from: str | Path | pa.Table | None = None,
    site: Sites | None = None,
    bits: str | int = "all",
    adjacent: int = 1,
    dtype: Dtype | None = None,
    sampling: Sampling = "element",
    layers: Sequence[str] = (),
    split: Split | None = None,
    images: int | None = None,
    criteria: Criteria = DEFAULT_CRITERIA,
    engine: EngineName = "fast",
    seed: int = 0,
    out: Out = None,
    progress: Progress = silent,
) -> Injection:
    """Run single-fault trials, spread evenly over the images. With `out`, the run is stored there and resumes.

    Unless `faults_from` lists the faults, they are 3,000 float32 feature faults on the test split by default.
    """
    given = {key: value for key, value in locals().items() if value is not None or key == "images"}
    detector = as_detector(detector)
    listed = None if faults_from is None else FaultList.read(faults_from, MAX_TRIALS)
    defaults = {
        "trials": MAX_TRIALS if precision else INJECT_TRIALS,
        "site": "feature",
        "dtype": "float32",
        "split": "test",
    }
    settings = InjectSettings.among(defaults | (listed_defaults(listed, images) if listed else {}) | given)
    samples = listed_samples(listed, data, settings) if listed else data.split(settings.split, settings.images)
    job = Job("inject", detector, data, samples, settings, **({"faults": listed.fingerprint()} if listed else {}))
    seen = survey(detector, samples[0].image())
    seen.matching(settings.layers)
    if listed:
        listed.require(
            lambda fault: fault.place.layer in seen.usages, "names a layer that `amhr inspect` does not list"
        )
    with job.open(out) as run:
        if not run.complete:
            exposure = expose(detector, seen, data, settings, progress)
            study = Study("inject", "Injecting", exposure, data, samples, settings, run.folder, progress)
            done = study.run_listed(list(listed.by_image.values())) if listed else study.draw()
            findings = study.findings(done)
            reached = None if settings.precision is None else is_precise(findings.sdc01, settings.precision)
            run.folder.write_table(TRIALS_FILE, done.table)
            run.finish(InjectSummary, **dict(findings), precision_reached=reached)
        return Injection(run.summary(InjectSummary), run.folder.read_table(TRIALS_FILE), run.kept)
