"""What an exported file computes."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import amhr
from amhr.data.boxes import Detections
from amhr.deploy.graphs import flipped, stored
from amhr.deploy.runtimes import OnnxRuntime
from amhr.metrics.verdict import judge
from tests import families
from tests.deploy.hardened import hardened

EXAMPLE = Path(__file__).parents[2] / "examples/run_onnx.py"
TMR = {
    "backbone.features.4": [1, 5],
    "backbone.features.11": range(2, 64),
    "head.classification_head.module_list.0": range(16),
}
ORT = {"runtime": "onnxruntime"}


def detect(file, image):
    return Detections(*OnnxRuntime().run(file, image[None].numpy()), True)


def assert_same(found, expected):
    """Hold every box that is not close to the last one kept against its partner."""
    least = np.clip(float(expected.scores.min()) * 1.01, 0.05, 0.99)
    assert (expected.scores >= least).any()
    assert not judge(expected, found, amhr.Criteria(threshold=least, band=least / 100)).sdc


@pytest.fixture(scope="module")
def protected(scenes):
    return hardened(amhr.load_detector("builtin:demo"), scenes, TMR)


@pytest.fixture(scope="module")
def exported(protected, tmp_path_factory):
    return amhr.export(protected, tmp_path_factory.mktemp("export") / "demo.onnx")


def test_every_installed_runtime_audits_every_part(exported):
    assert [each.runtime for each in exported.audits][:1] == ["onnxruntime"]
    assert all((each.guards, each.voters, each.idle) == (24, 3, []) for each in exported.audits)
    assert (exported.trunk_only, exported.left_out) == (None, [])
    families.require("openvino")
    assert exported.audits[1].runtime == "openvino"
    assert sys.modules["openvino_telemetry"] is None


def test_the_file_is_standard_onnx_that_tells_nothing_of_this_machine(exported, protected):
    model = onnx.load(exported.file)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert not model.functions
    assert [(each.name, each.type.tensor_type.elem_type) for each in model.graph.input] == [
        ("image", onnx.TensorProto.FLOAT)
    ]
    assert b".py" not in b"".join(each.SerializeToString() for each in (*model.graph.node, *model.graph.value_info))
    weights = stored(model.graph)
    for name, parameter in protected.model.named_parameters():
        assert np.array_equal(weights[name], parameter.detach())


def test_it_detects_as_pytorch_does_at_any_size(exported, protected, scenes):
    for sample, size in zip(scenes.test, [(128, 128), (97, 211), (300, 140)], strict=False):
        image = nn.functional.interpolate(sample.image()[None], size, mode="bilinear")[0]
        assert_same(detect(Path(exported.file).read_bytes(), image), protected.detect(image))


@pytest.mark.parametrize("name", ["features.0.weight", "features.4.replicas.weight", "features.7.input_guard.high"])
def test_it_is_the_verified_function_under_a_flip_too(exported, scenes, name):
    model, image = onnx.load(exported.file), scenes.test[0].image()
    twin = hardened(amhr.load_detector("builtin:demo"), scenes, TMR)
    clean = twin.detect(image)
    with flipped(model.graph, {f"backbone.{name}": [0]}, "exponent"):
        twin.model.load_state_dict(
            {f"backbone.{name}": torch.tensor(stored(model.graph)[f"backbone.{name}"])}, strict=False
        )
        assert_same(detect(model.SerializeToString(), image), twin.detect(image))
    assert not np.array_equal(twin.detect(image).scores, clean.scores)


def test_the_example_runs_without_amhr_or_torch(exported, protected, scenes, tmp_path):
    image = scenes.test[0].image()
    Image.fromarray(image.mul(255).round().byte().permute(1, 2, 0).numpy()).save(tmp_path / "scene.png")
    bare = (
        "import runpy, sys; sys.modules.update(amhr=None, torch=None, onnx=None); "
        "runpy.run_path(sys.argv.pop(1), {}, '__main__')"
    )
    out = subprocess.check_output(
        [sys.executable, "-c", bare, EXAMPLE, exported.file, tmp_path / "scene.png"], text=True
    )
    rows, expected = np.loadtxt(out.splitlines(), ndmin=2), protected.detect(image)
    expected = expected[expected.scores >= 0.3]
    assert rows[:, 0].tolist() == expected.labels.tolist()
    assert np.allclose(rows[:, 2:], expected.xyxy, atol=0.06)
    Image.fromarray(np.full((4, 5), 32768, np.uint16)).save(tmp_path / "deep.png")
    assert np.allclose(
        runpy.run_path(str(EXAMPLE))["read_image"](tmp_path / "deep.png"), np.full((1, 3, 4, 5), 0.5), atol=1e-4
    )


def test_float16_halves_the_weights_and_keeps_its_bounds_finite(scenes, tmp_path):
    detector, image = hardened(amhr.load_detector("builtin:demo"), scenes, TMR), scenes.test[0].image()
    detector.model.backbone.features[0].output_guard.high.fill_(1e6)
    result = amhr.export(detector, tmp_path / "half.onnx", dtype="float16", size=128, **ORT)
    weights = stored(onnx.load(result.file).graph)
    assert {weights[name].dtype.name for name, _ in detector.model.named_parameters()} == {"float16"}
    assert (weights["backbone.features.0.output_guard.high"] == 65504).all()
    assert (result.input, result.audits[0].guards, result.audits[0].voters) == ([1, 3, 128, 128], 24, 3)
    assert not judge(detector.detect(image), detect(Path(result.file).read_bytes(), image), amhr.Criteria()).sdc01
    assert all(each.dtype == torch.float32 for each in detector.model.parameters())


@pytest.mark.parametrize(
    ("gain", "place"), [(1e9, "backbone.features.0.weight"), (1e5, "the output of backbone.features.0")]
)
def test_a_model_that_overflows_float16_is_refused(detector, tmp_path, gain, place):
    detector.model.backbone.features[0].weight.data *= gain
    detector.model.backbone.features[1].running_var.data.fill_(6e4)
    if "weight" in place:
        detector.model.transform.image_std = [1e12] * 3
    with pytest.raises(amhr.InputError, match=f"{place} would overflow"):
        amhr.export(detector, tmp_path / "half.onnx", dtype="float16")


def test_a_two_stage_detector_keeps_its_roi_layers_protected_and_survives_no_proposals(scenes, tmp_path):
    tmr = {"rpn.head.cls_logits": [1], "roi_heads.box_predictor.cls_score": [0, 2]}
    detector = hardened(families.build("faster-rcnn", scenes, tmp_path), scenes, tmr, ["roi_heads.*"])
    result = amhr.export(detector, tmp_path / "rcnn.onnx", **ORT)
    assert (result.audits[0].guards, result.audits[0].voters, result.audits[0].idle) == (8, 4, [])
    # torchvision scales 147 to 95 pixels and not 96, by the rounding of a double.
    for size in [(147, 200), (128, 400), (170, 128)]:
        image = nn.functional.interpolate(scenes.test[0].image()[None], size, mode="bilinear")[0]
        assert_same(detect(Path(result.file).read_bytes(), image), detector.detect(image))
    model = onnx.load(result.file)
    with flipped(model.graph, {"rpn.head.bbox_pred.bias": range(12)}, "nan"):
        assert len(detect(model.SerializeToString(), image).scores) == 0


@pytest.mark.parametrize("family", ["retinanet", "fcos"])
def test_pyramid_detectors_are_exported_whole(family, scenes, tmp_path):
    detector, image = families.build(family, scenes, tmp_path), scenes.test[0].image()
    result = amhr.export(detector, tmp_path / "model.onnx", size="128x128", **ORT)
    assert_same(detect(Path(result.file).read_bytes(), image), detector.detect(image))


@pytest.mark.parametrize(("family", "layer"), [("yolov8", "model.22.cv3.0.2"), ("detr", "class_labels_classifier")])
def test_other_families_are_exported_as_trunks(family, layer, scenes, tmp_path):
    detector = hardened(families.build(family, scenes, tmp_path), scenes, {layer: [0]}, [layer])
    result = amhr.export(detector, tmp_path / "model.onnx", **ORT if family == "yolov8" else {})
    assert "only torchvision's" in result.trunk_only
    assert all((each.guards, each.voters) == (2, 1) for each in result.audits)


def test_a_change_to_the_tail_is_not_lost_silently(detector, tmp_path):
    detector.model.postprocess_detections = detector.model.postprocess_detections
    result = amhr.export(detector, tmp_path / "model.onnx", **ORT)
    assert result.trunk_only == "the model has code or hooks of its own"
    assert list(result.outputs) == ["output_0", "output_1"]


@pytest.mark.parametrize("name", ["ssd", "frcnn"])
def test_the_reference_detectors_agree_with_their_exports(name, nwpu, request, tmp_path):
    detector = request.getfixturevalue(name)
    file = Path(amhr.export(detector, tmp_path / "model.onnx", **ORT).file).read_bytes()
    assert_same(detect(file, nwpu.test[0].image()), detector.detect(nwpu.test[0].image()))


@pytest.mark.parametrize(
    ("out", "options", "cause"),
    [
        ("model.pt", {}, "not the name of an .onnx file"),
        ("mine.onnx/a/model.onnx", {}, "is a file"),
        ("mine.onnx", {}, "not an earlier export"),
        ("model.onnx", {"size": "300 by 300"}, "as 600x800"),
        ("model.onnx", {"size": 10**6}, "8192"),
        ("model.onnx", {"dtype": "int8"}, "'float32' or 'float16'"),
        ("model.onnx", {"runtime": "tensorrt"}, "'onnxruntime' or 'openvino'"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_lost(detector, tmp_path, out, options, cause):
    (tmp_path / "mine.onnx").write_text("mine")
    with pytest.raises(amhr.InputError, match=cause):
        amhr.export(detector, tmp_path / out, **options)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]
