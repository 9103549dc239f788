"""Run the campaign that a job's settings describe."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from amhr.campaign.campaign import Campaign
from amhr.campaign.detections import fault_free_detections, read_detections
from amhr.campaign.folder import RunFolder
from amhr.campaign.pools import run_pools
from amhr.campaign.schedule import Batch, Draws, Numbered, listed_batches
from amhr.data.dataset import Dataset, Sample
from amhr.engine.exposure import Exposure
from amhr.faults.fault import Site
from amhr.faults.sampling import Sampler
from amhr.metrics.precision import map50_with_interval
from amhr.metrics.stopping import next_total
from amhr.progress import Progress
from amhr.studies.bench import open_engine
from amhr.studies.findings import Findings, count_trials, rate_of
from amhr.studies.scoring import truth, why_misleading, why_unscorable
from amhr.studies.settings import InjectSettings

TRIALS_FILE = "trials.parquet"


@dataclass(frozen=True)
class Trials:
    """`table` has those of the `planned` trials that fired. They ran on the samples numbered in `images`."""

    table: pa.Table
    planned: int
    images: Sequence[int]


class Study:
    """One campaign. `name` keeps its stored parts apart from others', and `task` is what its progress is shown as."""

    def __init__(
        self,
        name: str,
        task: str,
        exposure: Exposure,
        data: Dataset,
        samples: Sequence[Sample],
        settings: InjectSettings,
        folder: RunFolder,
        progress: Progress,
    ) -> None:
        self._task, self._data, self._settings, self._progress = task, data, settings, progress
        engine, self.fallback = open_engine(exposure, settings.engine, settings.criteria.floor, samples[0])
        self._campaign = Campaign(
            name,
            engine,
            samples,
            settings.criteria,
            folder,
            scorable=lambda golden: why_unscorable(exposure.detector, data, samples, [golden]) is None,
        )

    def draw(self, stream: int = 0, needs_detection: bool = True) -> Trials:
        """Run random faults: all the trials, or whole rounds of them until the precision is reached."""
        return self.run_drawn(replace(self._settings.sampler, stream=stream), self._settings.site, needs_detection)

    def run_drawn(self, sampler: Sampler, sites: Sequence[Site], needs_detection: bool = True) -> Trials:
        settings, campaign = self._settings, self._campaign
        draws = Draws(sampler, sites, len(campaign.samples))
        images = draws.images_used(settings.trials)
        if needs_detection:
            campaign.require_a_detection(images)
        tables: list[pa.Table] = []
        done = 0
        while (total := self._next_total(done, tables, draws.round)) > done:
            tables += self._run(draws.batches(done, total, campaign.engine.batch), done, total)
            done = total
        return Trials(pa.concat_tables(tables).sort_by("trial"), done, images)

    def run_listed(self, by_image: Sequence[Numbered]) -> Trials:
        images, total = range(len(by_image)), sum(map(len, by_image))
        self._campaign.require_a_detection(images)
        tables = self._run(listed_batches(by_image, self._campaign.engine.batch), 0, total)
        return Trials(pa.concat_tables(tables).sort_by("trial"), total, images)

    def run_pools(self, task: str, sampler: Sampler, images: Sequence[int], rounds: int, size: int) -> pa.Table:
        """Run `rounds` pools of `size` weight faults on each of these images."""
        tables, done = [], 0
        for table in run_pools(self._campaign, sampler, images, rounds, size):
            tables.append(table)
            done += len(table)
            self._progress(task, done, rounds * len(images))
        return pa.concat_tables(tables)

    def findings(self, trials: Trials, map_task: str | None = None) -> Findings:
        """The fault-free mAP is on the images that had trials, or with a `map_task` to show, on all."""
        campaign, exposure = self._campaign, self._campaign.engine.exposure
        counts = count_trials(trials.table, trials.planned, list(exposure.layers))
        samples = campaign.samples if map_task else [campaign.samples[image] for image in trials.images]
        value, interval = None, None
        if why_unscorable(exposure.detector, self._data, samples) is None:
            if map_task:
                found = fault_free_detections(
                    exposure, samples, campaign.name, campaign.folder, map_task, self._progress
                )
            else:
                found = read_detections(campaign.folder, campaign.name, trials.images)
            if problem := why_misleading(exposure.detector, self._data, samples, found):
                logging.getLogger("amhr").warning("%s", problem)
            else:
                value, interval = map50_with_interval(found, *truth(samples))
        return Findings(**dict(counts), map50=value, map50_interval=interval, fallback=self.fallback)

    def _next_total(self, done: int, tables: list[pa.Table], whole_round: int) -> int:
        if self._settings.precision is None:
            return self._settings.trials
        rate = rate_of(pa.concat_tables(tables), "sdc01") if any(map(len, tables)) else None
        return next_total(done, rate, self._settings.precision, whole_round, self._settings.trials)

    def _run(self, batches: Iterable[Batch], done: int, total: int) -> list[pa.Table]:
        self._progress(self._task, done, total)
        tables = []
        for batch, table in self._campaign.run(batches):
            tables.append(table)
            done += batch.size
            self._progress(self._task, done, total)
        return tables
