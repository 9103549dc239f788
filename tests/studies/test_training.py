import json
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import amhr
from amhr.detectors.identity import fingerprint_model
from amhr.detectors.trainable.backbones import backbone
from amhr.detectors.trainable.catalogue import CATALOGUE

SMALL = "ssd-mobilenetv2"
QUICK = {"size": 64, "batch": 2, "backbone": "random"}


@pytest.fixture(scope="module")
def few(scenes):
    return replace(scenes, train=scenes.train[:4], test=scenes.test[:2])


@pytest.fixture(scope="module")
def trained(few, tmp_path_factory):
    return amhr.train(SMALL, few, epochs=3, **QUICK, out=tmp_path_factory.mktemp("train"))


@pytest.fixture
def imagenet(tmp_path, monkeypatch):
    """Stand in for the hub with a file of timm's own layout."""

    def publish(name):
        state = timm.create_model(name).state_dict()
        save_file(state, tmp_path / "hub.safetensors")
        files = {(f"timm/{name}", "model.safetensors"): str(tmp_path / "hub.safetensors")}
        monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *key: files[key])
        return state

    return publish


def test_the_file_alone_gives_the_reported_model(trained, few):
    detector = amhr.load_detector(trained.folder / "model.safetensors")
    assert detector.class_names() == few.classes
    assert fingerprint_model(detector.model) == fingerprint_model(trained.detector.model)
    summary = json.loads((trained.folder / "summary.json").read_text())
    assert summary["map50"] == amhr.evaluate(detector, few).map50
    assert (summary["steps"], summary["epochs"]) == (6, 3)
    assert [check["epochs"] for check in summary["checks"]] == [1, 1.5, 2, 2.5]
    assert not (trained.folder / "parts").exists()


@pytest.mark.parametrize("name", [SMALL, "faster-rcnn-resnet34"])
def test_an_interrupted_training_resumes_to_the_same_weights(name, few, tmp_path, monkeypatch):
    monkeypatch.setattr("amhr.studies.training_course.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("amhr.studies.training_course.CHECKS", 1)
    shares = []

    def interrupt(task, done, total):
        if task.startswith("Training"):
            shares.append(done)
            if len(shares) == 1:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        amhr.train(name, few, epochs=1, **QUICK, out=tmp_path, progress=interrupt)
    with pytest.raises(amhr.InputError, match="holds a run with epochs 1"):
        amhr.train(name, few, epochs=2, **QUICK, out=tmp_path)
    resumed = amhr.train(name, few, epochs=1, **QUICK, out=tmp_path, progress=interrupt)
    assert shares == [50, 100]
    unbroken = amhr.train(name, few, epochs=1, **QUICK)
    assert fingerprint_model(resumed.detector.model) == fingerprint_model(unbroken.detector.model)


def test_minutes_stop_it_before_its_epochs_and_the_callers_generator_is_kept(few):
    state = torch.get_rng_state()
    assert amhr.train(SMALL, few, epochs=1000, minutes=1e-6, **QUICK).summary.steps == 1
    assert torch.equal(torch.get_rng_state(), state)


def test_mixed_precision_changes_the_arithmetic_but_not_the_stored_type(few):
    plain, mixed = (amhr.train(SMALL, few, epochs=0.5, **QUICK, mixed_precision=each) for each in (False, True))
    assert fingerprint_model(plain.detector.model) != fingerprint_model(mixed.detector.model)
    assert {each.dtype for each in mixed.detector.model.parameters()} == {torch.float32}


def test_a_cpu_trains_only_the_late_layers_of_imagenet_weights(few, imagenet):
    published = imagenet(CATALOGUE[SMALL].backbone)
    state = amhr.train(SMALL, few, epochs=0.5, size=64, batch=2).detector.model.backbone.features.state_dict()
    for key in ("conv_dw.weight", "bn1.running_mean"):
        assert torch.equal(state[f"3.1.{key}"], published[f"blocks.1.1.{key}"])
        assert not torch.equal(state[f"4.0.{key}"], published[f"blocks.2.0.{key}"])
    torch.testing.assert_close(state["4.0.conv_dw.weight"], published["blocks.2.0.conv_dw.weight"], atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vgg19.tv_in1k", "darknet53.c2ns_in1k"])
def test_the_other_backbones_load_by_the_names_that_timm_publishes(name, imagenet):
    assert name in {each.backbone for each in CATALOGUE.values()}
    assert timm.get_pretrained_cfg(name).hf_hub_id == f"timm/{name}"
    published = imagenet(name)
    torch.testing.assert_close(backbone(name, 3, "imagenet").state_dict(), published)


def test_missing_imagenet_weights_never_become_random_ones(few, imagenet, tmp_path):
    imagenet("resnet10t")
    with pytest.raises(amhr.InputError, match=r"could not be downloaded.*--backbone random"):
        amhr.train(SMALL, few, out=tmp_path / "run")
    with pytest.raises(amhr.InputError, match=r"does not hold the weights of timm/mobilenetv2"):
        amhr.train(SMALL, few, backbone=tmp_path / "hub.safetensors", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_one_band_of_dim_sixteen_bit_pixels_gives_a_one_channel_model(few, tmp_path):
    for name in ("positive image set", "ground truth"):
        (tmp_path / name).mkdir()
    for number, sample in enumerate(few.train):
        Image.fromarray((sample.image()[0].numpy() * 1000).astype(np.uint16)).save(
            tmp_path / f"positive image set/{number}.tif"
        )
        (tmp_path / f"ground truth/{number}.txt").write_text("(10,10),(50,50),2")
    result = amhr.train(SMALL, amhr.load_dataset(tmp_path), epochs=1, **QUICK)
    (mean,), (std,) = result.summary.blueprint.mean, result.summary.blueprint.std
    assert 0 < std < mean < 1000 / 65535
    assert result.detector.model.backbone.features[0].in_channels == 1


def test_a_hardened_file_needs_no_base_unless_the_model_was_altered(trained, few, tmp_path):
    options = {"method": "uniform", "trials": 3, "engine": "reference", "criteria": amhr.Criteria(threshold=0.06)}
    detector = amhr.load_detector(trained.folder / "model.safetensors")
    result = amhr.harden(detector.model, few, **options, out=tmp_path / "same")
    reopened = amhr.load_detector(tmp_path / "same/hardened.safetensors")
    assert fingerprint_model(reopened.model) == fingerprint_model(result.model)
    detector.model.nms_thresh = 0.2
    amhr.harden(detector, few, **options, out=tmp_path / "altered")
    with pytest.raises(amhr.InputError, match="--base"):
        amhr.load_detector(tmp_path / "altered/hardened.safetensors")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ssd-vgg", {}, "Did you mean 'ssd-vgg1"),
        (SMALL, {"epochs": 0}, "epochs 0"),
        (SMALL, {"size": 8}, "size 8"),
        (SMALL, {"device": "gpu"}, "device 'gpu'"),
        (SMALL, {"device": "cuda:99"}, "GPUs"),
        (SMALL, {"backbone": "ImageNet21k"}, "does not exist"),
    ],
)
def test_a_wrong_option_is_named(few, name, options, message):
    with pytest.raises(amhr.InputError, match=message):
        amhr.train(name, few, **options)


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_split_without_objects_is_refused_before_any_work(few, split, tmp_path):
    empty = tuple(replace(sample, objects=sample.objects[np.arange(0)]) for sample in getattr(few, split))
    with pytest.raises(amhr.InputError, match="no labelled object"):
        amhr.train(SMALL, replace(few, **{split: empty}), **QUICK, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_copies_of_training_images_are_no_test_split(few):
    copies = tuple(replace(each, name=f"copy of {each.name}") for each in few.train[:2])
    with pytest.raises(amhr.InputError, match="2 of 2 test images are copies"):
        amhr.train(SMALL, replace(few, test=copies), **QUICK)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", [SMALL, "faster-rcnn-resnet34", "yolov3-darknet53"])
def test_it_trains_on_a_gpu(name, few):
    checks = amhr.train(name, few, epochs=20, **QUICK, device="cuda").summary.checks
    assert checks[-1].loss < checks[0].loss
