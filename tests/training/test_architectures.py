"""Each of the paper's eight detectors, from training to hardening."""

from dataclasses import replace

import pytest

import amhr
from amhr.detectors.identity import fingerprint_model
from amhr.detectors.trainable.catalogue import CATALOGUE

VERDICTS = ["layer", "index", "bit", "sdc", "sdc01"]
# Those without `backbone` download ImageNet weights. Two stages take more steps to learn than one.
COURSES = {
    "yolov3-darknet53": {"backbone": "random", "epochs": 20},
    "ssd-vgg16": {"backbone": "random", "epochs": 20},
    "ssd-vgg19": {"backbone": "random", "epochs": 20},
    "ssd-mobilenetv2": {"epochs": 12, "batch": 2},
    "faster-rcnn-vgg16": {"epochs": 20, "batch": 2},
    "faster-rcnn-vgg19": {"backbone": "random", "epochs": 28, "batch": 2},
    "faster-rcnn-resnet34": {"epochs": 20, "batch": 2, "learning_rate": 1e-3},
    "faster-rcnn-resnet50": {"epochs": 20, "batch": 2, "learning_rate": 1e-3},
}


def assert_engines_agree(detector, scenes, **settings):
    fast, reference = (
        amhr.inject(detector, scenes, site="all", bits="exponent", sampling="layer", engine=engine, **settings)
        for engine in ("fast", "reference")
    )
    assert fast.summary.fallback is None
    assert fast.trials.select(VERDICTS).equals(reference.trials.select(VERDICTS))
    return fast


@pytest.mark.parametrize("name", CATALOGUE)
def test_one_step_and_a_few_trials(name, scenes):
    few = replace(scenes, train=scenes.train[:2], test=scenes.test[:1])
    result = amhr.train(name, few, epochs=1, batch=2, size=64, backbone="random")
    assert (result.summary.steps, result.detector.classes()) == (1, 3)
    vars(result.detector.model).update(score_thresh=0.001)  # after one step, YOLO is sure of nothing
    assert_engines_agree(result.detector, few, trials=6, criteria=amhr.Criteria(threshold=0.002, band=0))


@pytest.mark.slow
@pytest.mark.parametrize("name", CATALOGUE)
def test_it_learns_and_is_hardened(name, scenes, tmp_path):
    few = replace(scenes, train=scenes.train[:24], test=scenes.test[:8])
    result = amhr.train(name, few, **COURSES[name], out=tmp_path / "train")
    print(f"{name}: mAP50 {result.map50:.3f} after {result.summary.seconds:.0f} s")
    assert result.map50 > 0.5
    detector = amhr.load_detector(tmp_path / "train/model.safetensors")
    assert assert_engines_agree(detector, few, trials=30, images=2).sdc.count > 0
    hardened = amhr.harden(detector, few, trials=60, search_trials=60, out=tmp_path / "harden")
    assert hardened.summary.after.fallback is None
    assert hardened.summary.after.map50 == pytest.approx(hardened.summary.before.map50, abs=0.05)
    again = amhr.load_detector(tmp_path / "harden/hardened.safetensors")
    assert fingerprint_model(again.model) == fingerprint_model(hardened.model)
