"""Compare the two engines on a trunk's output tensors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from amhr.data.boxes import Detections
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import SplitDetector
from amhr.engine.exposure import Exposure
from amhr.engine.fast.engine import FastEngine
from amhr.engine.reference import ReferenceEngine
from amhr.engine.storage import calibrate
from amhr.engine.survey import survey
from amhr.faults.bits import WIDTHS
from amhr.faults.fault import Fault

SITES = ("feature", "weight", "activation")


class Net(nn.Module):
    """A trunk alone. `wiring` takes the input and then the modules."""

    def __init__(self, wiring, *modules):
        super().__init__()
        self.wiring, self.parts = wiring, nn.ModuleList(modules)

    def trunk(self, x):
        result = self.wiring(x, *self.parts)
        return result if isinstance(result, tuple) else (result,)

    def decode(self, outputs, size):
        raise AssertionError("only the trunk is compared")


@dataclass(frozen=True, eq=False)
class Tensors(Detections):
    outputs: tuple = ()


@dataclass(frozen=True, eq=False)
class Raw(SplitDetector):
    """Gives another detector's trunk outputs in place of detections."""

    inner: SplitDetector

    def _detect(self, image):
        batch, tail = self.prepare(image)
        return tail(self.trunk()(batch), 0)

    def trunk(self):
        return self.inner.trunk()

    def prepare(self, image):
        nothing = np.zeros((0, 4)), np.zeros(0, dtype=int), np.zeros(0)
        return self.inner.prepare(image)[0], lambda outputs, _: Tensors(*nothing, outputs=[t.clone() for t in outputs])

    def classes(self):
        return None

    def blank_image(self):
        return self.inner.blank_image()


def raw(model):
    inner = as_detector(model)
    return Raw(inner.model, inner.name, inner)


def engines(detector, image, dtype="float32", sites=SITES, floor=0.25):
    seen = survey(detector, image)
    storage = calibrate(detector, [usage.layer for usage in seen.usages.values()], dtype, [image])
    exposure = Exposure(detector, seen, (), sites, storage)
    return FastEngine(exposure, floor, image), ReferenceEngine(exposure, floor)


def draw(shapes, trials, bits):
    """Take the places in a random order, and put two indices in three on a border."""
    places = [list(shapes)[n] for n in torch.randperm(len(shapes))]
    faults = []
    for trial in range(trials):
        place = places[trial % len(places)]
        index = [(0, size - 1, int(torch.randint(size, ())))[torch.randint(3, ())] for size in shapes[place]]
        faults.append(Fault(place, tuple(index), bits[torch.randint(len(bits), ())], int(torch.randint(3, ()))))
    return faults


def assert_same_tensors(got, wanted, tolerance, cause=None):
    for ours, theirs in zip(got.outputs, wanted.outputs, strict=True):
        ours, theirs = ours.double(), theirs.double()
        if not theirs.numel():
            continue
        scale = theirs.nan_to_num(0, 0, 0).abs().max().clamp(min=1).item()
        if scale > 1e30 or not theirs.isfinite().all():
            # Near float32's limit, the order of a sum decides what overflows, and whether to Inf or to NaN.
            assert not ours.abs().max() < 1e29, cause
        else:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * scale, msg=lambda m: f"{cause}: {m}")


def compare_engines(fast, reference, image, trials=40, tolerance=2e-5):
    """Check single faults, and several at once. Return how many moved an output by over the tolerance."""
    ours, theirs = fast.visit(image), reference.visit(image)
    assert list(ours.shapes.items()) == list(theirs.shapes.items())
    assert_same_tensors(ours.golden, theirs.golden, tolerance)
    kept = {node: each.table.clone() for node, each in ours._pass.goldens.items()}

    dtype = fast.exposure.storage.dtype
    bits = (31, 30, 26, 25, 24, 23, 22, 16, 0) if dtype == "float32" else range(WIDTHS[dtype])[-5:]
    faults, felt = draw(ours.shapes, trials, bits), 0
    for fault, got, wanted in zip(faults, ours.run(faults), theirs.run(faults), strict=True):
        # Rounding can put the engines' values on two sides of a power of two, or of an integer's half.
        if np.isclose(got.after, wanted.after, rtol=1e-3, atol=0, equal_nan=True):
            assert_same_tensors(got.detections, wanted.detections, tolerance, fault)
            felt += differs(wanted.detections, theirs.golden, tolerance)
    together = [fault for fault in faults if fault.bit in (31, 23, 22, bits[-1])][:12]
    assert_same_tensors(ours.run_together(together), theirs.run_together(together), 10 * tolerance, "together")
    assert all(torch.equal(ours._pass.goldens[node].table, table) for node, table in kept.items())
    return felt


def differs(first, second, tolerance):
    try:
        assert_same_tensors(first, second, tolerance)
    except AssertionError:
        return True
    return False
