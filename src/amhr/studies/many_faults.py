"""mAP under many faults at once, as `harden` needs it: as the reward R_merr, and held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from amhr.campaign.detections import Barrage
from amhr.data.dataset import Sample
from amhr.engine.exposure import Exposure
from amhr.engine.reference import ReferenceEngine
from amhr.metrics.intervals import Spread
from amhr.metrics.precision import map50
from amhr.search.problem import Counts, Problem
from amhr.studies.bench import spread
from amhr.studies.job import digest
from amhr.studies.scoring import truth
from amhr.studies.workshop import Workshop

THETA = 0.8
_SEARCH_STREAM = 1 << 20  # past those of the verification's repeats


def map_under_faults(
    shop: Workshop, exposure: Exposure, samples: Sequence[Sample], name: str, stream: int = 0
) -> Spread:
    """Every model meets the same faults. So many leave no window to follow, so a capture would not pay."""
    settings = shop.settings
    assert settings.faults and settings.repeats
    sampler = replace(settings.sampler, stream=stream)
    barrage = Barrage(ReferenceEngine(exposure, 0), sampler, settings.faults, settings.repeats)
    labels = truth(samples)
    return Spread.of([map50(found, *labels) for found in barrage.run(samples, name, shop.folder, shop.progress)])


@dataclass(frozen=True)
class ManyFaultReward:
    """Equation 4, from real runs of the hardened model on training images."""

    shop: Workshop
    problem: Problem

    def __call__(self, counts: Counts) -> float:
        shop, name = self.shop, f"merr-{digest(list(counts))[:16]}"
        assert shop.settings.reward_images
        samples = spread([sample for sample in shop.train if sample.objects], shop.settings.reward_images)

        def run() -> Spread:
            return map_under_faults(shop, shop.expose(self.problem.plan(counts)), samples, name, _SEARCH_STREAM)

        result = shop.once(name, Spread, run)
        return THETA * result.mean + (1 - THETA) * result.min
