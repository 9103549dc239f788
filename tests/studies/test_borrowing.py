import pytest
import torch
from torch.nn.utils import prune

import amhr
from amhr.detectors.identity import fingerprint_model

JOB = {"trials": 12, "images": 1, "site": "all", "bits": 30, "layers": "backbone.features.0"}


def test_a_pruned_weight_is_not_left_faulty(detector, scenes):
    conv = detector.model.backbone.features[0]
    prune.l1_unstructured(conv, "weight", 0.1)
    weight = conv.weight.detach().clone()
    amhr.inject(detector, scenes, **JOB | {"site": "weight"}, engine="reference")
    assert torch.equal(conv.weight, weight)


def test_what_a_model_remembers_of_a_job_is_undone(detector, scenes):
    detector.model.backbone.register_forward_pre_hook(lambda module, _: setattr(module, "seen", 1))
    fingerprint = fingerprint_model(detector.model)
    amhr.evaluate(detector, scenes, images=1)
    assert fingerprint_model(detector.model) == fingerprint


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_job_runs_in_inference_mode(detector, scenes, engine):
    with torch.inference_mode():
        inside = amhr.inject(detector, scenes, **JOB, engine=engine)
    assert inside.trials["sdc"].equals(amhr.inject(detector, scenes, **JOB, engine=engine).trials["sdc"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, data: amhr.inject(model, "builtin:demo"), "load_dataset"),
        (lambda model, data: amhr.evaluate(model, data="builtin:demo"), "load_dataset"),
        (lambda model, data: amhr.inject(model, data, faults_from=[{}]), "pyarrow table"),
        (lambda model, data: amhr.harden(model, data, plan=[1]), "Expected a plan"),
        (lambda model, data: amhr.harden(model, data, plan={"layer": {}}), "Invalid layer"),
        (lambda model, data: amhr.evaluate(model, data, bits=30), "Add --faults M"),
    ],
)
def test_a_wrong_argument_is_named(detector, scenes, call, message):
    with pytest.raises(amhr.InputError, match=message):
        call(detector, scenes)
