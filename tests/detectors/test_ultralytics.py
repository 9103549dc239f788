import copy
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import amhr
from amhr.detectors.identity import fingerprint_model
from amhr.protect.apply import apply_plan
from amhr.protect.plan import Plan
from amhr.studies.models import reopen

pytestmark = pytest.mark.skipif(not find_spec("ultralytics"), reason="the ultralytics extra is not installed")

SIZE = 96
LAYERS = ["model.[0-4].*", "model.*.cv3.0.*"]


def small_yolo(name, scenes):
    """Return a random model whose batch norms are fitted to the scenes, and that reports boxes in each."""
    model = amhr.load_detector(f"ultralytics:{name}").model
    model.args = {"imgsz": SIZE}
    images = torch.stack([sample.image() for sample in scenes.split("train", 8)])
    images = nn.functional.interpolate(images, (SIZE, SIZE), mode="bilinear")
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            # Small activations keep SiLU almost linear, where a deep random network does not amplify rounding.
            nn.init.constant_(module.weight, 0.2)
    with torch.no_grad():
        model.train()(images)
        head = model.eval().model[-1]
        for branch in (head.cv3, getattr(head, "one2one_cv3", [])):
            for level in branch:
                level[-1].weight *= 15
                level[-1].bias.fill_(-3.0)
    return model


def save(model, path):
    torch.save({"model": copy.deepcopy(model).half(), "train_args": {"imgsz": SIZE}}, path)
    return path


def predict(yolo, image, **options):
    bgr = image.mul(255).round().byte().permute(1, 2, 0).flip(2).numpy()
    return yolo.predict(bgr, conf=0.3, verbose=False, **options)[0].boxes


def assert_same_boxes(found, expected):
    found = found[found.scores > 0.3]
    assert len(found) == len(expected) > 0
    # The predictor fuses its batch norms, and the rounding can swap two boxes of almost equal score.
    same = (
        (found.labels[:, None] == expected.cls.numpy() + 1)
        & (abs(found.scores[:, None] - expected.conf.numpy()) < 1e-3)
        & (abs(found.xyxy[:, None] - expected.xyxy.numpy()).max(-1) < 0.05)
    )
    assert same.any(0).all() and same.any(1).all()


@pytest.fixture(autouse=True)
def same_threads():
    """The predictor takes every core, which would slow all later tests of a parallel run."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def checkpoint(scenes, tmp_path_factory):
    return save(small_yolo("yolov8n.yaml", scenes), tmp_path_factory.mktemp("yolo") / "best.pt")


@pytest.fixture
def yolo(checkpoint):
    from ultralytics import YOLO

    return YOLO(checkpoint)


@pytest.fixture(scope="module")
def image(scenes):
    return scenes.split("test", 1)[0].image()[:, :-37]


@pytest.mark.parametrize(
    ("name", "end2end"),
    [("yolov8n", False), ("yolo11n", False), ("yolov10n", True), ("yolo26n", False), ("yolo26n", True)],
)
def test_detections_are_the_predictors(scenes, image, tmp_path, name, end2end):
    model = small_yolo(f"{name}.yaml", scenes)
    from ultralytics import YOLO

    model.end2end = end2end
    path = save(model, tmp_path / "best.pt")
    detector = amhr.load_detector(f"ultralytics:{path}")
    assert detector.classes() == 80
    assert_same_boxes(detector.detect(image), predict(YOLO(path), image, nms=False if end2end else None))


def test_a_model_tells_its_channels_and_any_real_names(checkpoint, image):
    from ultralytics.nn.tasks import DetectionModel

    detector = amhr.load_detector(DetectionModel("yolov8n.yaml", ch=1, nc=2, verbose=False))
    detector.model.args = {"imgsz": SIZE}
    assert (detector.blank_image().shape, detector.class_names()) == ((1, SIZE, SIZE), None)
    assert detector.detect(image[:1]).finite
    detector.model.names = {1: "ship", 0: "plane"}
    assert detector.class_names() == ("plane", "ship")


def test_both_engines_give_the_same_verdicts(checkpoint, scenes):
    detector = amhr.load_detector(f"ultralytics:{checkpoint}")
    fast, reference = (
        amhr.inject(detector, scenes, trials=40, images=2, bits="27-30", layers=LAYERS, engine=engine)
        for engine in ("fast", "reference")
    )
    assert 0 < reference.sdc01.count < 40
    assert fast.trials["sdc01"] == reference.trials["sdc01"]


def test_running_and_exporting_leave_no_trace(yolo, image):
    detector = amhr.load_detector(yolo)
    fingerprint, first = fingerprint_model(yolo.model), detector.detect(image)
    sides = {2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO}
    program = torch.export.export(detector.trunk(), (torch.rand(1, 3, 96, 128),), dynamic_shapes=(sides,))
    other = torch.rand(1, 3, 160, 64)
    torch.testing.assert_close(program.module()(other), detector.trunk()(other))
    detector.detect(image.transpose(1, 2))
    yolo.model(other)
    np.testing.assert_array_equal(detector.detect(image).xyxy, first.xyxy)
    assert fingerprint_model(yolo.model) == fingerprint
    assert not yolo.model.is_fused()


def test_every_convolution_runs_once_and_can_make_the_output_non_finite(yolo, image):
    detector = amhr.load_detector(yolo.model)
    convolutions = [module for module in yolo.model.modules() if isinstance(module, nn.Conv2d)]
    calls = []
    for module in convolutions:
        module.register_forward_hook(lambda module, *_: calls.append(module))
    assert detector.detect(image).finite
    assert sorted(map(id, calls)) == sorted(map(id, convolutions))
    for module in (convolutions[0], yolo.model.model[-1].dfl.conv):
        with module.register_forward_hook(lambda _, __, output: output * torch.nan):
            assert not detector.detect(image).finite


def test_the_image_size_is_the_objects_and_counts_in_the_fingerprint(yolo, image):
    before = fingerprint_model(yolo.model)
    yolo.overrides = {**yolo.overrides, "imgsz": 120}
    detector = amhr.load_detector(yolo)
    assert detector.blank_image().shape == (3, 128, 128)
    assert fingerprint_model(detector.model) != before == fingerprint_model(yolo.model)


@pytest.mark.parametrize("fused", [False, True])
def test_a_hardened_file_opens_on_its_base(yolo, scenes, image, tmp_path, fused):
    path = save(yolo.model.fuse(verbose=False) if fused else yolo.model, tmp_path / "base.pt")
    base = f"ultralytics:{path}"
    detector = amhr.load_detector(base)
    options = {"method": "uniform", "layers": "model.[01].conv", "trials": 8, "images": 1, "engine": "reference"}
    result = amhr.harden(detector, scenes, out=tmp_path / "run", **options)
    loaded = amhr.load_detector(tmp_path / "run/hardened.safetensors", base=base)
    assert fingerprint_model(loaded.model) == fingerprint_model(result.model)
    with loaded.model.model[0].conv.replicas.register_forward_hook(lambda _, __, output: output * torch.nan):
        assert not loaded.detect(image).finite
    assert_same_boxes(loaded.detect(image), predict(type(yolo)(path), image))


def test_a_hardened_copy_of_a_fused_model_runs_its_own_layers(yolo):
    hardened = apply_plan(yolo.model.fuse(verbose=False), Plan(layers={}))
    hardened.model[0].conv.weight.data.fill_(torch.nan)
    assert hardened(torch.zeros(1, 3, 32, 32))[0].isnan().all()


def test_a_yaml_is_seeded_and_takes_weights(yolo, tmp_path, caplog):
    state = torch.get_rng_state()
    first = fingerprint_model(amhr.load_detector("ultralytics:yolov8n.yaml").model)
    assert torch.equal(torch.get_rng_state(), state)
    assert "random weights" in caplog.text
    torch.rand(1)
    amhr.load_detector("ultralytics:yolov6n.yaml")  # it chooses another activation
    assert fingerprint_model(amhr.load_detector("ultralytics:yolov8n.yaml").model) == first

    caplog.clear()
    torch.save(yolo.model.state_dict(), tmp_path / "weights.pth")
    loaded = amhr.load_detector("ultralytics:yolov8n.yaml", weights=tmp_path / "weights.pth")
    torch.testing.assert_close(loaded.model.state_dict(), yolo.model.state_dict())
    assert "random weights" not in caplog.text


def test_a_run_reopens_only_what_was_opened_before(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(checkpoint.parent)
    source = amhr.load_detector("ultralytics:best.pt").source
    assert source.model == f"ultralytics:{checkpoint}"
    monkeypatch.chdir(tmp_path)
    assert reopen(source).classes() == 80
    with pytest.raises(amhr.InputError, match="not opened here"):
        reopen(source.model_copy(update={"model": "ultralytics:yolo11n.yaml"}))


def test_what_training_leaves_in_a_checkpoint_is_dropped(yolo, tmp_path):
    from ultralytics.cfg import get_cfg

    yolo.model.args = get_cfg()
    yolo.model.criterion = yolo.model.init_criterion()
    extras = {"best_fitness": np.float64(0.5), "train_args": {"imgsz": 64, "data": Path("data.yaml")}}
    torch.save({"model": None, "ema": yolo.model, **extras}, tmp_path / "last.pt")
    detector = amhr.load_detector(f"ultralytics:{tmp_path / 'last.pt'}")
    assert detector.blank_image().shape == (3, 64, 64)
    assert list(map(type, detector.model.modules())) == list(map(type, yolo.model.modules()))


@pytest.mark.parametrize("through_a_layer", [False, True])
def test_opening_a_checkpoint_runs_no_code(yolo, tmp_path, through_a_layer):
    ran = tmp_path / "ran"

    class Planted:
        def __reduce__(self):
            if through_a_layer:
                return type(yolo.model), ({**yolo.model.yaml, "activation": f"open({str(ran)!r}, 'w')"},)
            return open, (str(ran), "w")

    torch.save({"model": Planted()}, tmp_path / "planted.pt")
    with pytest.raises(amhr.InputError, match="not a whole" if through_a_layer else "never runs its code"):
        amhr.load_detector(f"ultralytics:{tmp_path / 'planted.pt'}")
    assert not ran.exists()


@pytest.mark.parametrize(
    ("file", "weights", "message"),
    [
        ("", None, "is not a model"),
        ("yolov8n.pt", None, "downloads no weights"),
        ("absent.yaml", None, "does not exist"),
        ("absent/yolov8n.yaml", None, "does not exist"),
        ("best.onnx", None, "neither a .pt"),
        ("text.pt", None, "not a whole Ultralytics checkpoint"),
        ("weights.pt", None, "MODEL.yaml --weights"),
        ("weights.pt", "weights.pt", "brings its own weights"),
        ("yolov8n.yaml", "weights.pt", "does not fit"),
        ("data.yaml", None, "does not describe an Ultralytics model"),
        ("classless.yaml", None, "number of classes"),
        ("yolo11n-seg.yaml", None, "Segment head"),
        ("yolo11n-cls.yaml", None, "Classify head"),
        ("rtdetr-l.yaml", None, "RTDETRDecoder head"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, monkeypatch, file, weights, message):
    monkeypatch.chdir(tmp_path)
    Path("text.pt").write_text("text")
    Path("data.yaml").write_text("names: [ship]")
    Path("classless.yaml").write_text("backbone: [[-1, 1, Conv, [8]]]\nhead: [[[0], 1, Detect, [nc]]]")
    torch.save({"fc.weight": torch.ones(1)}, "weights.pt")
    with pytest.raises(amhr.InputError, match=message):
        amhr.load_detector(f"ultralytics:{file}", weights=weights)


def test_an_object_or_a_checkpoint_for_another_task_is_refused(yolo, tmp_path):
    pose = type(yolo)("yolo11n-pose.yaml")
    for model in (pose, f"ultralytics:{save(pose.model, tmp_path / 'pose.pt')}"):
        with pytest.raises(amhr.InputError, match="Pose head"):
            amhr.load_detector(model)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ultralytics.nn.tasks", None)
    with pytest.raises(amhr.InputError, match=r"pip install '\.\[ultralytics\]'"):
        amhr.load_detector("ultralytics:yolov8n.yaml")


FIRST_IMPORT = """
import os, sys
from PIL import Image
import amhr

def offline(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        os._exit(3)

sys.addaudithook(offline)
amhr.load_detector("builtin:demo")
assert not {"ultralytics", "transformers"} & set(sys.modules)
open_image = Image.open
detector = amhr.load_detector(sys.argv[1])
detector.detect(detector.blank_image())
assert Image.open is open_image and "OMP_NUM_THREADS" not in os.environ
"""


def test_the_first_import_is_late_offline_and_silent_and_leaves_the_settings(checkpoint, tmp_path):
    settings = tmp_path / "Ultralytics/settings.json"
    settings.parent.mkdir()
    settings.write_text('{"settings_version": "0.0.1"}')
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("YOLO_", "OMP_"))}
    environment |= {"YOLO_CONFIG_DIR": str(tmp_path), "XDG_STATE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    command = [sys.executable, "-c", FIRST_IMPORT, f"ultralytics:{checkpoint}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert settings.read_text() == '{"settings_version": "0.0.1"}'
