"""Collect each image's detections, fault-free or under many faults, saving as it goes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from amhr.campaign.folder import RunFolder, part
from amhr.campaign.tables import boxes_table, table_boxes
from amhr.data.boxes import Boxes
from amhr.data.dataset import Sample
from amhr.engine.base import Engine, Visit
from amhr.engine.exposure import Exposure
from amhr.faults.fault import Fault
from amhr.faults.sampling import Sampler
from amhr.progress import Progress

_FIRST_STREAM = 2  # after those of a campaign and of a search


def save_detections(folder: RunFolder, name: str, image: int, boxes: Boxes) -> None:
    folder.write_table(_part(name, image), boxes_table(boxes))


def read_detections(folder: RunFolder, name: str, images: Iterable[int]) -> list[Boxes]:
    return [table_boxes(folder.read_table(_part(name, image))) for image in images]


def fault_free_detections(
    exposure: Exposure, samples: Sequence[Sample], name: str, folder: RunFolder, task: str, progress: Progress
) -> list[Boxes]:
    """Return each image's detections, reusing those that the campaign or evaluation called `name` has stored."""
    missing = [image for image in range(len(samples)) if not folder.has(_part(name, image))]
    for done, image in enumerate(missing, 1):
        save_detections(folder, name, image, exposure.detect(samples[image].image()))
        progress(task, done, len(missing))
    return read_detections(folder, name, range(len(samples)))


@dataclass(frozen=True)
class Barrage:
    """`faults` at once in every inference, split equally over the sites, and all of that `repeats` times."""

    engine: Engine
    sampler: Sampler
    faults: int
    repeats: int

    def run(self, samples: Sequence[Sample], name: str, folder: RunFolder, progress: Progress) -> list[list[Boxes]]:
        """Return each repeat's detections. The fault-free ones are stored under `name` on the way."""
        names = [f"{name}-{repeat}" for repeat in range(self.repeats)]
        for image, sample in enumerate(samples):
            visit = None
            for repeat, each in enumerate(names):
                if not folder.has(_part(each, image)):
                    if visit is None:
                        visit = self.engine.visit(sample.image())
                        save_detections(folder, name, image, visit.golden)
                    save_detections(folder, each, image, visit.run_together(self.draw(visit, image, repeat)))
                progress("Detecting under faults", image * self.repeats + repeat + 1, len(samples) * self.repeats)
        return [read_detections(folder, each, range(len(samples))) for each in names]

    def draw(self, visit: Visit, image: int, repeat: int) -> list[Fault]:
        """Transient faults are new in each image. Weight faults stay for the whole repeat, as nothing scrubs them."""
        sampler, exposure = (
            replace(self.sampler, stream=self.sampler.stream + _FIRST_STREAM + repeat),
            self.engine.exposure,
        )
        faults = []
        for turn, site in enumerate(exposure.sites):
            share = range(len(range(turn, self.faults, len(exposure.sites))))
            shapes, number = (exposure.weight_shapes, 0) if site == "weight" else (visit.shapes, image)
            faults += sampler.draw(shapes, site, number, share)
        return faults


def _part(name: str, image: int) -> str:
    return part(name, f"detections-{image}.parquet")
