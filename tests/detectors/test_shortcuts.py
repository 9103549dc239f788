"""A tail's shortcuts must give what the model's own tail does, however many scores are equal."""

import pytest
import torch

import amhr
from amhr.detectors.detector import evaluating
from amhr.metrics.verdict import MASKED, judge
from tests import families

CHANGES = {"as is": lambda raw: raw, "saturated": lambda raw: raw * 40, "coarse": lambda raw: (raw * 2).round() / 2}


@pytest.mark.parametrize("family", ["ssdlite", "retinanet", "fcos", "faster-rcnn", "yolov8"])
def test_shortcuts_change_no_verdict(family, scenes, tmp_path):
    detector, criteria = families.build(family, scenes, tmp_path), amhr.Criteria()
    for sample in scenes.test[:3]:
        for name, change in CHANGES.items():
            with evaluating(detector.model):
                batch, tail = detector.prepare(sample.image())
                outputs = [change(each) for each in detector.trunk()(batch)]
                whole, short = (tail(list(map(torch.clone, outputs)), floor) for floor in (0, criteria.floor))
            assert judge(whole, short, criteria) == MASKED, name
