"""Both engines on whole detectors."""

import pytest
import torch
from torch.nn import functional as F
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.models.detection.ssd import SSD

import amhr
from amhr.detectors.adapters import as_detector
from amhr.engine.fast.engine import FastEngine
from amhr.engine.layers import find_layers
from amhr.engine.reference import ReferenceEngine
from amhr.faults.fault import Fault, Output
from amhr.faults.sampling import Sampler
from amhr.metrics.verdict import MASKED, judge
from amhr.protect.apply import apply_plan

ENGINES = [FastEngine, ReferenceEngine]
CRITERIA = amhr.Criteria()
FIRST = Output("backbone.features.0", 0)


def visit(engine, detector, image):
    return engine(detector, [layer.path for layer in find_layers(detector.model)], CRITERIA.floor).visit(image)


def verdicts(engine, detector, image, bits, trials):
    visited = visit(engine, detector, image)
    faults = Sampler(bits, "layer", seed=0).draw(visited.shapes, 0, range(trials))
    before, outputs = visited.run(faults)
    return faults, before, [judge(visited.golden, each, CRITERIA) for each in outputs]


def agreed_verdicts(detector, image, bits, trials):
    fast, slow = (verdicts(engine, detector, image, bits, trials) for engine in ENGINES)
    assert fast[0] == slow[0]
    torch.testing.assert_close(fast[1], slow[1], rtol=1e-4, atol=1e-3)
    assert [each.sdc01 for each in fast[2]] == [each.sdc01 for each in slow[2]]
    assert sum(a != b for a, b in zip(fast[2], slow[2], strict=True)) <= trials // 100
    return fast[0], fast[2]


def test_they_agree_on_a_non_square_image(detector, scenes):
    _, found = agreed_verdicts(detector, F.interpolate(scenes.test[0].image()[None], (151, 203))[0], range(23, 32), 600)
    assert {each.cause for each in found} >= {None, "missed", "ghost", "non-finite"}


def test_they_agree_that_tmr_masks_exactly_the_protected_kernels(detector, scenes):
    plan = amhr.Plan(
        layers={layer.path: {"tmr": list(range(0, layer.kernels, 2))} for layer in find_layers(detector.model)}
    )
    image = scenes.test[1].image()
    faults, after = agreed_verdicts(as_detector(apply_plan(detector.model, plan)), image, range(30, 31), 300)
    same_faults, _, before = verdicts(FastEngine, detector, image, range(30, 31), 300)
    assert same_faults == faults
    protected = [fault.index[0] % 2 == 0 for fault in faults]
    assert after == [MASKED if masked else verdict for masked, verdict in zip(protected, before, strict=True)]
    assert {
        f.replica for f, masked, verdict in zip(faults, protected, before, strict=True) if masked and verdict.sdc01
    } == {0, 1, 2}


def test_they_agree_on_the_reference_ssd(ssd, nwpu):
    _, found = agreed_verdicts(ssd, nwpu.test[0].image(), range(27, 31), 80)
    assert any(each.sdc01 for each in found)


def test_they_agree_on_a_mobilenet_ssd(scenes):
    torch.manual_seed(0)
    model = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None, num_classes=4, score_thresh=0.2)
    _, found = agreed_verdicts(as_detector(model), scenes.test[0].image(), range(30, 31), 30)
    assert any(each.sdc01 for each in found)


@pytest.mark.parametrize("engine", ENGINES)
def test_without_a_fault_the_output_is_the_models_own(engine, detector, scenes):
    image = scenes.test[0].image()
    golden = visit(engine, detector, image).golden
    with torch.no_grad():
        (own,) = detector.model([image])
    assert golden.labels.tolist() == own["labels"].tolist()
    torch.testing.assert_close(torch.from_numpy(golden.xyxy), own["boxes"], rtol=0, atol=1e-3)
    assert judge(golden, detector.detect(image), CRITERIA) == MASKED


@pytest.mark.parametrize("engine", ENGINES)
def test_a_fault_that_cannot_fire_is_an_error(engine, detector, scenes):
    visited = visit(engine, detector, scenes.test[0].image())
    for fault, cause in [
        (Fault(FIRST, (16, 0, 0), 30), "outside the output"),
        (Fault(FIRST, (0, -1, 0), 30), "outside the output"),
        (Fault(FIRST, (0, 0), 30), "outside the output"),
        (Fault(FIRST, (0, 0, 0), 32), "a bit from 0 to 31"),
        (Fault(Output(FIRST.layer, 1), (0, 0, 0), 30), "cannot fire"),
    ]:
        with pytest.raises(amhr.InputError, match=cause):
            visited.run([fault])


def test_a_model_that_is_more_than_its_trunk_and_tail_is_not_run_wrongly(detector, scenes):
    class Mirrored(SSD):
        def forward(self, images):
            return super().forward([image.flip(-1) for image in images])

    detector.model.__class__ = Mirrored
    with pytest.raises(amhr.InputError, match="--engine reference"):
        visit(FastEngine, detector, scenes.test[0].image())
