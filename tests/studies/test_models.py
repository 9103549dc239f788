import pickle

import pytest
import torch
from torchvision.models import MobileNet_V3_Large_Weights, get_model, mobilenet_v3_large

import amhr
from amhr.detectors.demo import DEMO_WEIGHTS
from amhr.detectors.identity import fingerprint_model
from amhr.detectors.train_demo import train_demo
from amhr.detectors.weights import encode_weights
from amhr.detectors.zoo import ARCHITECTURES, recognise, skeleton

FACTORY = """
import amhr

def build():
    model = amhr.load_detector("builtin:demo").model
    model.nms_thresh = 0.2
    return model

def broken():
    raise KeyError("no such level")

def nothing():
    pass
"""
SSD = "torchvision:ssd300_vgg16"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_model.py").write_text(FACTORY)
    (tmp_path / "plain.safetensors").write_bytes(DEMO_WEIGHTS.read_bytes())
    (tmp_path / "cut.safetensors").write_bytes(DEMO_WEIGHTS.read_bytes()[:50_000])
    (tmp_path / "other.safetensors").write_bytes(encode_weights({"fc.weight": torch.ones(1)}))
    torch.save({"epoch": 3, "model": {}}, "checkpoint.pth")
    return tmp_path


def test_the_reference_ssd_has_its_published_map(ssd, nwpu):
    summary = amhr.evaluate(ssd, nwpu).summary
    assert summary.map50 == pytest.approx(0.738, abs=0.01)
    assert summary.fault_free_interval.low < summary.map50 < summary.fault_free_interval.high


def test_the_reference_faster_rcnn_has_its_published_map(frcnn, nwpu):
    assert amhr.evaluate(frcnn, nwpu).map50 == pytest.approx(0.812, abs=0.01)


def test_map_is_refused_when_the_classes_are_not_the_models(detector, nwpu):
    with pytest.raises(amhr.InputError, match=r"has 3 classes and .* has 10"):
        amhr.evaluate(detector, nwpu)


def test_the_shipped_detector_is_small_and_good_and_its_recipe_runs(detector, scenes):
    assert DEMO_WEIGHTS.stat().st_size < 3_000_000
    assert amhr.evaluate(detector, scenes).map50 > 0.95
    assert train_demo(steps=12).state_dict().keys() == detector.model.state_dict().keys()


def test_a_pth_file_gives_the_same_model(detector, files):
    torch.save(detector.model.state_dict(), "weights.pth")
    assert fingerprint_model(amhr.load_detector("builtin:demo", weights="weights.pth").model) == fingerprint_model(
        detector.model
    )


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name.startswith("torchvision:")])
def test_each_named_architecture_takes_its_class_count_from_the_weights(files, name):
    model = skeleton(name, 5).to_empty(device="cpu")
    torch.save(
        {key: torch.zeros((), dtype=each.dtype).expand(each.shape) for key, each in model.state_dict().items()}, "w.pth"
    )
    detector = amhr.load_detector(name.partition("+")[0], weights="w.pth")
    assert (detector.classes(), recognise(detector)) == (5, name)
    detector.model.transform.min_size, detector.model.transform.max_size = (64,), 64
    assert len(detector.detect(torch.zeros(3, 64, 64)).xyxy.shape) == 2


def test_the_wide_ssdlite_is_the_one_that_torchvision_builds_on_imagenet_weights(monkeypatch):
    monkeypatch.setattr(
        MobileNet_V3_Large_Weights, "get_state_dict", lambda *_, **__: mobilenet_v3_large().state_dict()
    )
    model = get_model("ssdlite320_mobilenet_v3_large", num_classes=4)
    assert recognise(amhr.load_detector(model)) == "torchvision:ssdlite320_mobilenet_v3_large+full_tail"


@pytest.mark.parametrize("factory", ["own_model.py:build", "own_model:build"])
def test_a_hardened_file_of_ones_own_model_needs_its_base(files, scenes, factory):
    result = amhr.harden(amhr.load_detector(factory), scenes, method="uniform", trials=10, images=1, out="run")
    with pytest.raises(amhr.InputError, match="--base"):
        amhr.load_detector("run/hardened.safetensors")
    loaded = amhr.load_detector("run/hardened.safetensors", base=factory)
    assert fingerprint_model(loaded.model) == fingerprint_model(result.model)


def test_opening_weights_runs_no_code(files):
    class Planted:
        def __reduce__(self):
            return open, (str(files / "ran"), "w")

    (files / "planted.pth").write_bytes(pickle.dumps(Planted(), protocol=2))
    with pytest.raises(amhr.InputError, match="not a weights-only"):
        amhr.load_detector(SSD, weights="planted.pth")
    assert not (files / "ran").exists()


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [
        (SSD, None, "--weights FILE"),
        ("torchvision:ssd300_vgg", "plain.safetensors", "Did you mean 'torchvision:ssd300_vgg16'"),
        (SSD, "missing.pth", "does not exist"),
        (SSD, "cut.safetensors", "not a whole safetensors file"),
        (SSD, "plain.safetensors", "does not fit this architecture"),
        (SSD, "other.safetensors", "not a torchvision:ssd300_vgg16"),
        (SSD, "checkpoint.pth", "training checkpoint"),
        ("plain.safetensors", None, "does not say for which model"),
        ("ssd300_vgg16", None, "is not a model"),
        ("own_model.py:absent", None, "defines no 'absent'"),
        ("own_model.py:broken", None, "KeyError: 'no such level'"),
        ("own_model.py:build", "other.safetensors", "does not fit this architecture"),
        ("own_model.py:nothing", None, "returned NoneType"),
        ("absent.py:build", None, "absent.py does not exist"),
    ],
)
def test_a_wrong_model_is_named(files, model, weights, message):
    with pytest.raises(amhr.InputError, match=message):
        amhr.load_detector(model, weights=weights)


def test_a_half_precision_model_is_refused_with_the_way_out(detector):
    with pytest.raises(amhr.InputError, match=r"model\.float\(\)"):
        amhr.load_detector(detector.model.half())


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_model_is_pointed_to_the_int8_option():
    model = torch.nn.Sequential(torch.ao.nn.quantized.Conv2d(3, 4, 1))
    with pytest.raises(amhr.InputError, match=r"already quantised.*--dtype int8"):
        amhr.load_detector(model)
