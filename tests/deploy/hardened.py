"""Hardened models that need no search."""

from dataclasses import replace

import amhr
from amhr.engine.exposure import Exposure
from amhr.engine.survey import survey
from amhr.protect.apply import apply_plan
from amhr.search.ranges import calibrate_guards


def guards(detector, images, layers=()):
    return calibrate_guards(Exposure(detector, survey(detector, images[0]), layers, ("feature",)), images)


def hardened(detector, scenes, tmr, guarded=()):
    """Guard both sides of the `guarded` layers, or of all. `tmr` gives the protected kernels by layer."""
    layers = guards(detector, [each.image() for each in scenes.train[:3]], guarded).model_dump()["layers"]
    for path, kernels in tmr.items():
        layers.setdefault(path, {})["tmr"] = list(kernels)
    return replace(detector, model=apply_plan(detector.model, amhr.Plan.of({"layers": layers, "check_words": True})))
