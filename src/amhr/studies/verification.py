"""Inject the held-out faults into one model, and score its fault-free detections."""

from collections.abc import Sequence

import pyarrow as pa

from amhr.campaign.campaign import fault_free_detections
from amhr.campaign.folder import RunFolder
from amhr.data.dataset import Dataset
from amhr.detectors.detector import Detector
from amhr.metrics.intervals import Interval
from amhr.metrics.precision import map50
from amhr.progress import Progress
from amhr.studies.campaigns import Findings, Rates, count_findings, make_campaign
from amhr.studies.settings import InjectSettings


class Verification(Findings):
    """`map50` is None when the images have no objects, or the data's classes are not the model's."""

    sites: dict[str, Rates]
    map50: float | None
    map50_interval: Interval | None


def verify(
    name: str,
    detector: Detector,
    paths: Sequence[str],
    data: Dataset,
    settings: InjectSettings,
    folder: RunFolder,
    progress: Progress,
) -> tuple[Verification, pa.Table]:
    """The faults depend on the settings alone, so the original and the hardened model meet the same ones."""
    samples = data.split("test", settings.images)
    trials = make_campaign(name, detector, paths, samples, settings).run(
        folder, f"Verifying the {name} model", progress
    )
    findings = count_findings(trials)
    value, interval = None, None
    if detector.classes() == len(data.classes):
        found = fault_free_detections(detector.detect, samples, name, folder, f"mAP of the {name} model", progress)
        value, interval = map50(found, [sample.objects for sample in samples])
    sites = {str(settings.site): Rates(sdc=findings.sdc, sdc01=findings.sdc01)}
    return Verification(**dict(findings), sites=sites, map50=value, map50_interval=interval), trials
