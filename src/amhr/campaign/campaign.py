"""Run single-fault trials, visiting each image once and saving as it goes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
from torch import Tensor

from amhr.campaign.folder import RunFolder, part
from amhr.campaign.tables import boxes_table, table_boxes, trials_table
from amhr.data.boxes import Boxes
from amhr.data.dataset import Sample
from amhr.engine.base import Engine, Visit
from amhr.errors import InputError
from amhr.faults.sampling import Sampler
from amhr.metrics.criteria import Criteria
from amhr.metrics.verdict import judge
from amhr.progress import Progress


@dataclass(frozen=True)
class Campaign:
    """Trials go round the images, so trial t is in round t // images. `name` keeps its parts apart from others'."""

    name: str
    engine: Engine
    samples: Sequence[Sample]
    sampler: Sampler
    trials: int
    criteria: Criteria

    def run(self, folder: RunFolder, task: str, progress: Progress) -> pa.Table:
        """Run the trials that the folder does not hold yet, and return them all in order."""
        progress(task, 0, self.trials)
        self._require_a_detection()
        tables, done = [], 0
        for turn, image in enumerate(self.sampler.image_order(len(self.samples))):
            numbers = range(turn, self.trials, len(self.samples))
            visit = None
            for start in range(0, len(numbers), self.engine.batch):
                rounds = range(len(numbers))[start : start + self.engine.batch]
                name = part(self.name, f"trials-{image}-{start}.parquet")
                if not folder.has(name):
                    visit = visit or self._visit(image, folder)
                    folder.write_table(name, self._run_batch(visit, image, numbers, rounds))
                tables.append(folder.read_table(name))
                done += len(rounds)
                progress(task, done, self.trials)
        return pa.concat_tables(tables).sort_by("trial")

    def _visit(self, image: int, folder: RunFolder) -> Visit:
        visit = self.engine.visit(self.samples[image].image())
        folder.write_table(_detections_part(self.name, image), boxes_table(visit.golden))
        return visit

    def _run_batch(self, visit: Visit, image: int, numbers: range, rounds: range) -> pa.Table:
        faults = self.sampler.draw(visit.shapes, image, rounds)
        before, detections = visit.run(faults)
        verdicts = [judge(visit.golden, faulty, self.criteria) for faulty in detections]
        return trials_table([numbers[each] for each in rounds], self.samples[image].name, faults, before, verdicts)

    def _require_a_detection(self) -> None:
        detector, threshold = self.engine.detector, self.criteria.threshold
        used = [self.samples[image] for image in self.sampler.image_order(len(self.samples))[: self.trials]]
        if not any((detector.detect(sample.image()).scores >= threshold).any() for sample in used):
            raise InputError(
                f"{detector.name} detects nothing that scores {threshold} on these {len(used)} images, so it would "
                "only look robust. Check its weights and the data, use more images, or lower --threshold."
            )


def fault_free_detections(
    detect: Callable[[Tensor], Boxes],
    samples: Sequence[Sample],
    name: str,
    folder: RunFolder,
    task: str,
    progress: Progress,
) -> list[Boxes]:
    """Return each image's detections, reusing those that the campaign or evaluation called `name` has stored."""
    names = [_detections_part(name, image) for image in range(len(samples))]
    missing = [image for image, each in enumerate(names) if not folder.has(each)]
    for done, image in enumerate(missing, 1):
        folder.write_table(names[image], boxes_table(detect(samples[image].image())))
        progress(task, done, len(missing))
    return [table_boxes(folder.read_table(each)) for each in names]


def _detections_part(name: str, image: int) -> str:
    return part(name, f"detections-{image}.parquet")
