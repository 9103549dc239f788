"""Both engines on whole detectors."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

import amhr
from amhr.detectors.detector import evaluating
from amhr.engine.fast import programs
from amhr.engine.layers import find_layers
from amhr.faults.sampling import Sampler
from amhr.metrics.verdict import MASKED, judge
from amhr.protect.apply import apply_plan, is_protectable
from tests import families
from tests.engine.oracle import SITES, compare_engines, engines, raw

CRITERIA = amhr.Criteria()


def resized(sample, *size):
    return F.interpolate(sample.image()[None], size)[0]


def verdicts(engine, image, bits, trials):
    visited = engine.visit(image)
    faults = [each for site in SITES for each in Sampler(bits, "layer", 0).draw(visited.shapes, site, 0, range(trials))]
    outcomes = visited.run(faults)
    return (
        faults,
        [each.before for each in outcomes],
        [judge(visited.golden, each.detections, CRITERIA) for each in outcomes],
    )


def agreed_verdicts(pair, image, bits, trials):
    """Run so many trials at each site."""
    fast, slow = (verdicts(engine, image, bits, trials) for engine in pair)
    assert fast[0] == slow[0]
    assert fast[1] == pytest.approx(slow[1], rel=1e-4, abs=1e-3)
    assert [each.sdc01 for each in fast[2]] == [each.sdc01 for each in slow[2]]
    assert sum(a != b for a, b in zip(fast[2], slow[2], strict=True)) <= 1 + trials // 30
    return fast[0], fast[2]


def every_other_kernel(detector):
    layers = (layer for layer in find_layers(detector.model) if is_protectable(layer.module))
    plan = amhr.Plan(layers={layer.path: {"tmr": list(range(0, layer.kernels, 2))} for layer in layers})
    return replace(detector, model=apply_plan(detector.model, plan))


def test_they_agree_on_a_non_square_image(detector, scenes):
    image = resized(scenes.test[0], 151, 203)
    _, found = agreed_verdicts(engines(detector, image), image, range(23, 32), 250)
    assert {each.cause for each in found} >= {None, "missed", "ghost", "non-finite"}


def test_they_agree_that_tmr_masks_exactly_the_protected_kernels(detector, scenes):
    image, bit = scenes.test[1].image(), range(30, 31)
    faults, after = agreed_verdicts(engines(every_other_kernel(detector), image), image, bit, 150)
    same_faults, _, before = verdicts(engines(detector, image)[0], image, bit, 150)
    assert same_faults == faults
    protected = [
        (fault.place.site == "feature" or fault.place.parameter in ("weight", "bias")) and fault.index[0] % 2 == 0
        for fault in faults
    ]
    assert after == [MASKED if masked else verdict for masked, verdict in zip(protected, before, strict=True)]
    saved = {
        (f.place.site, f.replica)
        for f, masked, old in zip(faults, protected, before, strict=True)
        if masked and old.sdc01
    }
    assert saved == {(site, replica) for site in ("feature", "weight") for replica in range(3)}


@pytest.mark.parametrize("name", ["ssd", "frcnn"])
def test_they_agree_on_the_reference_detectors(name, nwpu, request):
    image = nwpu.test[0].image()
    _, found = agreed_verdicts(engines(request.getfixturevalue(name), image), image, range(29, 31), 16)
    assert any(each.sdc01 for each in found)


@pytest.mark.parametrize("family", families.FAMILIES)
def test_every_family_agrees_tensor_by_tensor_on_mixed_sizes(family, scenes, tmp_path, monkeypatch):
    traces, export = [], programs.export
    monkeypatch.setattr(programs, "export", lambda *arguments: traces.append(1) or export(*arguments))
    images = [resized(scenes.test[n], *size) for n, size in enumerate([(128, 128), (77, 131), (150, 70)])]
    pair = engines(raw(families.build(family, scenes, tmp_path)), images[0])
    assert sum(compare_engines(*pair, image, trials=30, tolerance=1e-4) for image in images) > 10
    assert len(traces) <= 2


@pytest.mark.parametrize("family", ["retinanet", "fcos", "faster-rcnn", "yolov8"])
def test_the_tails_agree(family, scenes, tmp_path):
    image = resized(scenes.test[0], 101, 133)
    _, found = agreed_verdicts(engines(families.build(family, scenes, tmp_path), image), image, range(25, 32), 40)
    assert len({(each.sdc, each.sdc01) for each in found}) == 3


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 5e-3), ("bfloat16", 4e-2), ("int16", 2e-3), ("int8", 0)])
def test_every_format_agrees_tensor_by_tensor_on_a_hardened_detector(detector, scenes, dtype, tolerance):
    torch.manual_seed(0)
    image = scenes.test[0].image()
    assert compare_engines(*engines(raw(every_other_kernel(detector)), image, dtype), image, 200, tolerance) > 10


def test_the_rcnn_shortcuts_give_the_stock_tails_boxes(scenes, tmp_path):
    detector = families.build("faster-rcnn", scenes, tmp_path)
    pooled = []
    detector.model.roi_heads.box_head.register_forward_hook(lambda _, __, output: pooled.append(len(output)))
    with evaluating(detector.model):
        batch, tail = detector.prepare(scenes.test[0].image())
        golden = detector.trunk()(batch)
        usual, changed = tail(golden, 0), 0
        for trial in range(150):
            outputs = [each.clone() for each in golden]
            hit = outputs[(0, 1, 3, 6)[trial % 4]]  # two feature levels, an objectness map and an offset map
            hit[0, :, torch.randint(hit.shape[2], ()), torch.randint(hit.shape[3], ())] += (30, -30, torch.nan)[
                trial % 3
            ]
            stock = tail(outputs, 0)
            assert judge(stock, tail(outputs, CRITERIA.floor), CRITERIA) == MASKED
            changed += judge(usual, stock, CRITERIA).sdc
    assert changed > 15
    assert sum(pooled) < 1.5 * 151 * 30


@pytest.mark.parametrize("engine", [0, 1], ids=["fast", "reference"])
def test_without_a_fault_the_output_is_the_models_own(engine, detector, scenes):
    image = scenes.test[0].image()
    visited = engines(detector, image)[engine].visit(image)
    with torch.no_grad():
        (own,) = detector.model([image])
    assert visited.golden.labels.tolist() == own["labels"].tolist()
    torch.testing.assert_close(torch.from_numpy(visited.golden.xyxy), own["boxes"], rtol=0, atol=1e-3)
    assert judge(visited.run_together([]), detector.detect(image), CRITERIA) == MASKED
