"""Run single-fault trials, visiting each image once and saving as it goes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from amhr.campaign.detections import save_detections
from amhr.campaign.folder import RunFolder, part
from amhr.campaign.schedule import Batch
from amhr.campaign.tables import trial_row, trials_table
from amhr.data.boxes import Detections
from amhr.data.dataset import Sample
from amhr.engine.base import Engine, MisplacedFault, Visit
from amhr.errors import InputError
from amhr.metrics.criteria import Criteria
from amhr.metrics.ivmod import count_mistakes
from amhr.metrics.verdict import drift, judge


@dataclass(frozen=True)
class Campaign:
    """`name` keeps its parts apart from others'. `scorable` says whether detections can be held against the labels."""

    name: str
    engine: Engine
    samples: Sequence[Sample]
    criteria: Criteria
    folder: RunFolder
    scorable: Callable[[Detections], bool]

    def run(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, pa.Table]]:
        """Yield each batch with its trials that fired, running those that the folder does not hold yet."""
        visit, visited = None, None
        for batch in batches:
            name = part(self.name, f"trials-{batch.name}.parquet")
            if not self.folder.has(name):
                if visit is None or visited != batch.image:
                    visit = None  # so that two images' tensors are never held at once
                    visit, visited = self.engine.visit(self.samples[batch.image].image()), batch.image
                    save_detections(self.folder, self.name, batch.image, visit.golden)
                self.folder.write_table(name, self._run_batch(visit, batch))
            yield batch, self.folder.read_table(name)

    def require_a_detection(self, images: Sequence[int]) -> None:
        exposure, threshold = self.engine.exposure, self.criteria.threshold
        if not any((exposure.detect(self.samples[image].image()).scores >= threshold).any() for image in images):
            raise InputError(
                f"{exposure.detector.name} detects nothing that scores {threshold} on these {len(images)} images, so "
                "it would only look robust. Check its weights and the data, use more images, or lower --threshold."
            )

    def _run_batch(self, visit: Visit, batch: Batch) -> pa.Table:
        sample, numbered, exposure = self.samples[batch.image], batch.faults(visit.shapes), self.engine.exposure
        mistakes = partial(
            count_mistakes, objects=sample.objects, threshold=self.criteria.threshold, ignored=sample.ignored
        )
        usual = mistakes(visit.golden)
        scorable, rows = self.scorable(visit.golden), []
        try:
            outcomes = visit.run([fault for _, fault in numbered])
        except MisplacedFault as error:
            number = next(number for number, fault in numbered if fault is error.fault)
            raise InputError(f"Trial {number}, on {sample.name}: {error}") from None
        for (number, fault), outcome in zip(numbered, outcomes, strict=True):
            if outcome is None:
                continue
            found = outcome.detections
            verdict, ivmod = judge(visit.golden, found, self.criteria), None
            if scorable:
                ivmod = found is not visit.golden and mistakes(found).exceed(usual)
            rows.append(
                trial_row(fault, outcome, verdict)
                | {
                    "trial": number,
                    "image": sample.name,
                    "block": exposure.survey.usages[fault.place.layer].block,
                    "dtype": exposure.storage.dtype,
                    "drift": drift(visit.golden, found, self.criteria) if verdict.sdc else 0.0,
                    "ivmod": ivmod,
                }
            )
        return trials_table(rows)
