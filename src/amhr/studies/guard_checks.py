"""Measure the harm that guards can do themselves, on held-out images."""

from dataclasses import replace
from functools import partial

from amhr.data.lighting import LIGHTINGS, relit
from amhr.engine.exposure import Exposure
from amhr.metrics.intervals import Rate
from amhr.metrics.ivmod import detected
from amhr.metrics.verdict import judge
from amhr.protect.guard import guard_counts
from amhr.stored import Record
from amhr.studies.bench import shown, spread
from amhr.studies.campaigns import Study
from amhr.studies.findings import rate_of
from amhr.studies.scoring import why_unscorable
from amhr.studies.workshop import Workshop

LIGHT = 1.5
IMAGES = 50
BOUND_IMAGES = 10
TRIALS_PER_BOUND_TRIAL = 30


class Harm(Record):
    """Shares of the images, without any fault: a guard `fired`, or the detections `changed` as in SDC-0.1.

    `erased` counts the labelled objects that the guards cost. It is None where the labels do not fit.
    """

    fired: Rate
    changed: Rate
    erased: int | None


class GuardChecks(Record):
    """`bound_faults` is SDC-0.1 for flips in the guards' own bounds, if the run's weight faults can reach them."""

    fault_free: dict[str, Harm]
    bound_faults: Rate | None


def check_guards(shop: Workshop, hardened: Exposure) -> GuardChecks:
    return GuardChecks(
        fault_free={each: shop.once(f"light-{each}", Harm, partial(_harm, shop, hardened, each)) for each in LIGHTINGS},
        bound_faults=_bound_faults(shop, hardened),
    )


def _harm(shop: Workshop, hardened: Exposure, lighting: str) -> Harm:
    samples, criteria, model = spread(shop.test, IMAGES), shop.settings.criteria, hardened.detector.model
    fired = changed = erased = 0
    results = []
    for sample, image in zip(samples, shown(samples, f"Checking the guards, {lighting}", shop.progress), strict=True):
        image = relit(image, lighting, LIGHT)
        guard_counts(model, reset=True)
        results.append(after := hardened.detect(image))
        if any(firings.calls for firings in guard_counts(model).values()):
            before = shop.original.detect(image)
            was, now = (detected(each, sample.objects, criteria.threshold) for each in (before, after))
            fired, changed = fired + 1, changed + judge(before, after, criteria).sdc01
            erased += int((was & ~now).sum())
    scorable = why_unscorable(hardened.detector, shop.data, samples, results) is None
    return Harm(
        fired=Rate.of(fired, len(samples)), changed=Rate.of(changed, len(samples)), erased=erased if scorable else None
    )


def _bound_faults(shop: Workshop, hardened: Exposure) -> Rate | None:
    bounds = {place for layer in hardened.layers.values() for place in layer.bounds}
    if bounds.isdisjoint(hardened.weights):
        return None
    exposure = replace(hardened, sites=("weight",), spared=frozenset(hardened.weights.keys() - bounds))
    trials = -(-shop.settings.trials // TRIALS_PER_BOUND_TRIAL)
    own = shop.settings.model_copy(update={"site": exposure.sites, "trials": trials})
    samples, task = spread(shop.test, BOUND_IMAGES), "Flipping the guards' bounds"
    study = Study("bounds", task, exposure, shop.data, samples, own, shop.folder, shop.progress)
    return rate_of(study.draw(needs_detection=False).table, "sdc01")
