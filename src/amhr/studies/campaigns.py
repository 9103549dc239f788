"""Set up a campaign from a job's settings, and count what it found."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from amhr.campaign.campaign import Campaign
from amhr.data.dataset import Sample
from amhr.detectors.detector import Detector
from amhr.engine.base import Engine
from amhr.engine.fast.engine import FastEngine
from amhr.engine.reference import ReferenceEngine
from amhr.faults.bits import parse_bits
from amhr.faults.sampling import Sampler
from amhr.metrics.intervals import Interval, Rate, rate_across_images
from amhr.stored import Record
from amhr.studies.settings import InjectSettings

TRIALS_FILE = "trials.parquet"

_ENGINES: dict[str, type[Engine]] = {"fast": FastEngine, "reference": ReferenceEngine}


class Rates(Record):
    sdc: Rate
    sdc01: Rate


class Findings(Rates):
    """`across_images` says how far each rate carries to other scenes. `causes` counts the SDC-0.1 events."""

    across_images: dict[str, Interval | None]
    causes: dict[str, int]


def make_campaign(
    name: str, detector: Detector, paths: Sequence[str], samples: Sequence[Sample], settings: InjectSettings
) -> Campaign:
    engine = _ENGINES[settings.engine](detector, paths, settings.criteria.floor)
    sampler = Sampler(parse_bits(settings.bits), settings.sampling, settings.seed)
    return Campaign(name, engine, samples, sampler, settings.trials, settings.criteria)


def count_findings(trials: pa.Table) -> Findings:
    image = trials["image"].combine_chunks().dictionary_encode().indices.to_numpy()
    events = {key: np.bincount(image, weights=trials[key].to_numpy()) for key in ("sdc", "sdc01")}
    causes = trials["cause"].drop_null().value_counts().to_pylist()
    return Findings(
        sdc=Rate.of(int(events["sdc"].sum()), len(trials)),
        sdc01=Rate.of(int(events["sdc01"].sum()), len(trials)),
        across_images={key: rate_across_images(counts, np.bincount(image)) for key, counts in events.items()},
        causes=dict(sorted((each["values"], each["counts"]) for each in causes)),
    )
