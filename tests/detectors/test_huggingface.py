import json
import shutil
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest
import safetensors.torch
import torch
from torchvision.transforms.functional import to_pil_image

import amhr
from amhr.detectors.identity import fingerprint_model
from amhr.studies.models import reopen

pytestmark = pytest.mark.skipif(not find_spec("transformers"), reason="the hf extra is not installed")

DETR = "facebook/detr-resnet-50"
SIZE = {"shortest_edge": 128, "longest_edge": 160}


def save_tiny_detr(folder, **processing):
    """Write a random DETR with three classes, whose queries score above 0.3."""
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 1, "decoder_layers": 1}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config = DetrConfig(backbone_config=backbone, num_queries=8, num_labels=3, init_std=0.2, **sizes)
        DetrForObjectDetection(config).save_pretrained(folder)
    DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 64}, **processing).save_pretrained(folder)
    return folder


def assert_as_the_pipeline(detector, repo, image, shift):
    from transformers import pipeline

    pipe = pipeline("object-detection", model=str(repo), device="cpu")
    pipe.image_processor.size = detector.processor.size
    expected, found = pipe(to_pil_image(image.mul(255).round().byte()), threshold=0.001), detector.detect(image)
    assert len(found) == len(expected) > 0
    assert [pipe.model.config.id2label[label - shift] for label in found.labels] == [each["label"] for each in expected]
    np.testing.assert_allclose(found.scores, [each["score"] for each in expected], atol=1e-4)
    np.testing.assert_allclose(found.xyxy, [list(each["box"].values()) for each in expected], atol=1.01)  # whole pixels


@pytest.fixture
def folder(tmp_path):
    return save_tiny_detr(tmp_path / "tiny")


@pytest.fixture
def detr():
    try:
        detector = amhr.load_detector(f"hf:{DETR}")
    except amhr.InputError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip(f"{DETR} cannot be downloaded")
    detector.processor.size = type(detector.processor.size)(**SIZE)
    return detector


@pytest.fixture(scope="module")
def image(scenes):
    return scenes.split("test", 1)[0].image()[:, :-37]


def test_detr_gives_the_pipelines_detections_under_cocos_ids(detr, image):
    assert detr.classes() == 90
    assert detr.class_names()[::89] == ("person", "toothbrush")
    assert detr.source.model == f"hf:{DETR}"
    assert_as_the_pipeline(detr, DETR, image, shift=0)


def test_both_engines_give_detr_the_same_verdicts(detr, scenes):
    options = {"trials": 16, "images": 1, "bits": "29-30", "layers": "model.backbone.*"}
    fast, reference = (amhr.inject(detr, scenes, engine=engine, **options) for engine in ("fast", "reference"))
    assert 0 < reference.sdc01.count < 16
    assert fast.trials["sdc01"] == reference.trials["sdc01"]


@pytest.mark.parametrize("processing", [{}, {"do_rescale": False}, {"pad_size": {"height": 80, "width": 80}}])
def test_a_folder_follows_its_processor_on_both_engines(tmp_path, scenes, image, processing):
    detector = amhr.load_detector(f"hf:{save_tiny_detr(tmp_path, **processing)}")
    assert_as_the_pipeline(detector, tmp_path, image, shift=1)
    options = {"trials": 40, "images": 2, "bits": 30, "sampling": "layer"}
    fast, reference = (amhr.inject(detector, scenes, engine=engine, **options) for engine in ("fast", "reference"))
    assert 0 < reference.sdc01.count < 40
    assert fast.trials["sdc01"] == reference.trials["sdc01"]


def test_nan_is_reported_though_it_leaves_no_box(folder, image):
    detector = amhr.load_detector(f"hf:{folder}")
    assert detector.detect(image).finite
    detector.model.class_labels_classifier.bias.data[0] = torch.nan
    found = detector.detect(image)
    assert (len(found), found.finite) == (0, False)


def test_a_hardened_file_opens_on_its_base(folder, scenes, image, tmp_path):
    base = f"hf:{folder}"
    detector = amhr.load_detector(base)
    options = {"method": "uniform", "layers": "*.convolution", "trials": 8, "images": 1}
    result = amhr.harden(detector, scenes, out=tmp_path / "run", **options)
    loaded = amhr.load_detector(tmp_path / "run/hardened.safetensors", base=base)
    assert fingerprint_model(loaded.model) == fingerprint_model(result.model)
    assert any(layer.protected for layer in amhr.inspect(result.model).layers)
    np.testing.assert_allclose(loaded.detect(image).xyxy, detector.detect(image).xyxy, atol=0.01)
    assert amhr.evaluate(loaded, scenes, images=2).map50 == pytest.approx(
        amhr.evaluate(detector, scenes, images=2).map50
    )


def test_the_fingerprint_holds_the_processor_but_not_the_folders_name(folder, image, tmp_path):
    detector = amhr.load_detector(f"hf:{folder}")
    detector.detect(image)
    moved, changed = shutil.copytree(folder, tmp_path / "moved"), save_tiny_detr(tmp_path / "other", do_normalize=False)
    same, other = (fingerprint_model(amhr.load_detector(f"hf:{each}").model) for each in (moved, changed))
    assert same == fingerprint_model(detector.model) != other


def test_opening_is_silent_and_float32_and_leaves_no_thread(folder, capfd):
    from transformers import AutoModelForObjectDetection

    AutoModelForObjectDetection.from_pretrained(folder).half().save_pretrained(folder)
    capfd.readouterr()
    threads = set(threading.enumerate())
    model = amhr.load_detector(f"hf:{folder}").model
    assert tuple(capfd.readouterr()) == ("", "")
    assert set(threading.enumerate()) <= threads
    assert model.dtype == torch.float32


def test_a_bare_model_needs_its_processor(folder, image):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    model = AutoModelForObjectDetection.from_pretrained(folder)
    with pytest.raises(amhr.InputError, match="hf:REPO"):
        amhr.load_detector(model)
    model.image_processor = AutoImageProcessor.from_pretrained(folder)
    assert len(amhr.load_detector(model).detect(image)) == 8


def test_a_run_reopens_only_what_was_opened_before(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    source = amhr.load_detector("hf:tiny").source
    assert source.model == f"hf:{folder}"
    monkeypatch.chdir(folder)
    assert reopen(source).classes() == 3
    with pytest.raises(amhr.InputError, match="not opened here"):
        reopen(source.model_copy(update={"model": f"hf:{DETR}"}))


@pytest.mark.parametrize("bias", [None, torch.zeros(9)])
def test_weights_that_would_be_random_are_refused(folder, bias):
    state = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    del state["class_labels_classifier.bias"]
    state |= {} if bias is None else {"class_labels_classifier.bias": bias}
    safetensors.torch.save_file(state, folder / "model.safetensors")
    with pytest.raises(amhr.InputError, match=r"class_labels_classifier\.bias, so they would be random"):
        amhr.load_detector(f"hf:{folder}")


def test_a_repositorys_own_code_never_runs(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(amhr.InputError, match="needs no code of its own"):
        amhr.load_detector(f"hf:{folder}")
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("file", "text"),
    [("config.json", '{"model_type": "bert"}'), ("preprocessor_config.json", "{"), ("model.safetensors", "text")],
)
def test_a_foreign_file_is_one_message(folder, file, text):
    (folder / file).write_text(text)
    with pytest.raises(amhr.InputError, match=r"^hf:.* cannot be opened: .* needs no code of its own\.$"):
        amhr.load_detector(f"hf:{folder}")


@pytest.mark.parametrize(
    ("repo", "weights", "message"),
    [
        ("", None, "is not a model"),
        ("./absent", None, "not a folder with a config.json"),
        ("nobody/nothing", None, "cannot be opened"),
        (DETR, "weights.pth", "brings its own weights"),
    ],
)
def test_a_wrong_repository_is_named(monkeypatch, repo, weights, message):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(amhr.InputError, match=message):
        amhr.load_detector(f"hf:{repo}", weights=weights)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(amhr.InputError, match=r"pip install '\.\[hf\]'"):
        amhr.load_detector(f"hf:{DETR}")
