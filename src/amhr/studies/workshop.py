"""What every stage of `harden` works with."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from amhr.campaign.folder import RunFolder, part
from amhr.data.dataset import Dataset, Sample
from amhr.data.text import read_text
from amhr.detectors.detector import Detector
from amhr.engine.exposure import Exposure
from amhr.engine.survey import survey
from amhr.progress import Progress
from amhr.protect.apply import apply_plan
from amhr.protect.plan import Plan
from amhr.stored import Record
from amhr.studies.bench import expose
from amhr.studies.settings import HardenSettings


@dataclass(frozen=True)
class Workshop:
    original: Exposure
    data: Dataset
    settings: HardenSettings
    folder: RunFolder
    progress: Progress

    @property
    def train(self) -> tuple[Sample, ...]:
        return self.data.split("train", self.settings.images)

    @property
    def test(self) -> tuple[Sample, ...]:
        return self.data.split("test", self.settings.images)

    def build(self, plan: Plan) -> Detector:
        detector = self.original.detector
        return replace(detector, model=apply_plan(detector.model, plan), name=f"hardened {detector.name}")

    def expose(self, plan: Plan) -> Exposure:
        """Build the hardened model, set up to meet the very faults that the original does."""
        hardened = self.build(plan)
        seen = survey(hardened, self.test[0].image())
        self.original.survey.require_same_calls(seen, self.original.detector.name)
        # Hardening adds the guards' bounds and unties tied weights.
        bounds = (place for usage in seen.usages.values() for place in usage.layer.bounds)
        spared = frozenset([*self.original.repeats, *bounds])
        return replace(expose(hardened, seen, self.data, self.settings, self.progress), spared=spared)

    def once[R: Record](self, name: str, kind: type[R], work: Callable[[], R]) -> R:
        """Do the work, unless an interrupted run has stored its result."""
        file = part(f"{name}.json")
        if not self.folder.has(file):
            self.folder.write(file, work().to_json())
        return kind.parse(read_text(self.folder.path / file), self.folder.path / file)
