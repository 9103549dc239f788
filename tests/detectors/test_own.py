"""Users' own detectors."""

import pytest
import torch
from torch import nn
from torchvision.models.detection.ssd import SSD

import amhr
from examples import own_detector

JOB = {"trials": 90, "images": 2, "site": "all", "bits": "29-30", "sampling": "layer"}
VERDICTS = ["trial", "layer", "index", "sdc01", "cause"]


class Wrapper(nn.Module):
    """Called as torchvision's detectors are. `finish` changes what it returns."""

    def __init__(self, finish=lambda found: found):
        super().__init__()
        self.inner, self.finish = amhr.load_detector("builtin:demo").model, finish

    def forward(self, images):
        return self.finish(self.inner(images))


def test_the_worked_example_runs_on_the_fast_engine_and_is_hardened(scenes, tmp_path):
    factory = f"{own_detector.__file__}:build"
    detector = amhr.load_detector(factory)
    fast, slow = (amhr.inject(detector, scenes, **JOB, engine=engine) for engine in ("fast", "reference"))
    assert (fast.summary.fallback, fast.sdc01.count > 0) == (None, True)
    assert fast.trials.select(VERDICTS).equals(slow.trials.select(VERDICTS))
    assert all(layer.windowed for layer in amhr.inspect(detector).layers)

    result = amhr.harden(detector, scenes, method="uniform", alpha=1, **JOB, out=tmp_path)
    assert result.after.sites["weight"].sdc01.count == 0 < result.before.sites["weight"].sdc01.count
    loaded = amhr.load_detector(tmp_path / "hardened.safetensors", base=factory)
    assert amhr.inject(loaded, scenes, **JOB).sdc01 == result.after.sdc01


def mirrored():
    class Mirrored(SSD):
        def forward(self, images):
            return super().forward([image.flip(-1) for image in images])

    model = amhr.load_detector("builtin:demo").model
    model.__class__ = Mirrored
    return model


def branching():
    model = amhr.load_detector("builtin:demo").model
    model.backbone.extra.register_forward_pre_hook(lambda _, inputs: inputs if inputs[0].sum() != 0 else None)
    return model


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (Wrapper, "no `trunk` and `decode`"),
        (mirrored, "do not give its own detections"),
        (branching, "could not trace"),
    ],
)
def test_a_model_that_cannot_be_captured_still_runs_and_the_user_is_told_why(build, reason, scenes, caplog, capfd):
    result = amhr.inject(build(), scenes, **JOB)
    assert reason in result.summary.fallback
    assert [record.message for record in caplog.records if record.name == "amhr"] == [result.summary.fallback]
    assert capfd.readouterr() == ("", "")
    assert result.trials.select(VERDICTS).equals(
        amhr.inject(build(), scenes, **JOB, engine="reference").trials.select(VERDICTS)
    )


def test_a_model_that_does_not_tell_its_classes_is_judged_by_its_labels(scenes):
    assert amhr.evaluate(Wrapper(), scenes, images=5).map50 > 0.9
    from_zero = Wrapper(lambda found: [found[0] | {"labels": found[0]["labels"] - 1}])
    with pytest.raises(amhr.InputError, match="gives label 0"):
        amhr.evaluate(from_zero, scenes, images=5)
    assert amhr.inject(from_zero, scenes, trials=5, images=5).summary.map50 is None


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (lambda found: found[0]["boxes"], r"returned a tensor \[\d+, 4\] for a list of one image"),
        (lambda found: [tuple(found[0].values())], "returned a tuple of 3 for an image"),
        (lambda found: [{"boxes": found[0]["boxes"]}], "no 'labels'"),
        (lambda found: [found[0] | {"scores": found[0]["scores"].tolist()}], r"a list of \d+ as scores"),
        (lambda found: [found[0] | {"boxes": found[0]["boxes"][:, :3]}], r"boxes \[\d+, 3\], labels"),
        (lambda found: [found[0] | {"scores": found[0]["scores"][:, None]}], r"scores \[\d+, 1\]"),
        (lambda found: found[1], "Wrapper failed with IndexError"),
    ],
)
def test_wrong_outputs_are_named(finish, message, scenes):
    with pytest.raises(amhr.InputError, match=message):
        amhr.inject(Wrapper(finish), scenes, trials=1, images=1)


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("prepare", torch.zeros(3, 8, 8), r"prepare returned a tensor \[3, 8, 8\]"),
        ("trunk", {}, "trunk returned a dict"),
        ("decode", None, "decode returned a NoneType"),
    ],
)
def test_a_wrong_step_of_the_protocol_is_named(method, result, message, scenes):
    model = own_detector.build()
    setattr(model, method, lambda *_: result)
    with pytest.raises(amhr.InputError, match=message):
        amhr.inject(model, scenes, trials=1, images=1)


def test_a_model_whose_copy_would_run_the_original_layers_is_not_hardened(scenes):
    model = own_detector.build()
    model.trunk = lambda batch: (model.score(model.body(batch)),)
    with pytest.raises(amhr.InputError, match=r"does not call its own body\.0"):
        amhr.harden(model, scenes, method="uniform", trials=5, images=1)


def test_a_model_that_is_not_repeatable_is_refused(scenes):
    model = Wrapper()
    model.inner.backbone.extra.register_forward_pre_hook(lambda _, inputs: nn.functional.dropout(inputs[0], 0.01))
    with pytest.raises(amhr.InputError, match="two results for one image"):
        amhr.inject(model, scenes, trials=1, images=1)


def test_weights_that_no_fault_reaches_are_told(scenes, caplog):
    model = Wrapper()
    assert amhr.inspect(model).unreached is None
    model.table = nn.Embedding(100, 100)
    assert "never hit 10,000 of" in amhr.inspect(model).unreached
    amhr.inject(model, scenes, trials=1, images=1, site="weight")
    assert "largest such tensor is table.weight" in caplog.text


def test_a_model_that_reads_its_layers_is_hardened(scenes):
    model = Wrapper()
    first = "inner.backbone.features.0"
    model.register_forward_pre_hook(
        lambda self, inputs: [inputs[0][0][: (conv := self.get_submodule(first)).in_channels].to(conv.weight.dtype)]
    )
    result = amhr.harden(model, scenes, method="uniform", alpha=1, trials=20, images=1, bits=30, layers=first)
    assert result.after.sdc.count == 0 < result.before.sdc.count
