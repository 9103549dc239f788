"""The default method, and the options of the others that need whole runs."""

import inspect

import pyarrow.parquet as pq
import pytest
import torch
from torch import nn

import amhr
from amhr.faults.fault import Fault, Place
from amhr.metrics.verdict import judge
from amhr.protect.guard import find_guards
from amhr.protect.tmr import Tmr
from amhr.studies.settings import HardenSettings
from tests import families
from tests.engine.oracle import compare_engines, engines, raw

FAULTS = {"bits": "29-30", "sampling": "layer"}
TINY = {"trials": 30, "images": 2, **FAULTS}
WHERE = ["image", "site", "layer", "call", "parameter", "index", "bit", "replica"]


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    detector, out = amhr.load_detector("builtin:demo"), tmp_path_factory.mktemp("auto")
    return amhr.harden(detector, scenes, trials=1200, search_trials=900, images=20, **FAULTS, out=out)


def test_auto_removes_nearly_every_severe_error_at_every_site(run):
    assert run.summary.settings["method"] == "auto"
    assert run.reduction.low > 10
    for site in ("feature", "weight", "activation"):
        assert 10 * run.after.sites[site].sdc01.count < run.before.sites[site].sdc01.count
    assert 0 < run.cost.alpha <= 0.05
    assert 1 < run.cost.flops_ratio <= 1.1
    assert run.after.map50 == pytest.approx(run.before.map50, abs=0.003)
    before, after = (pq.read_table(run.folder / f"trials{name}.parquet") for name in ("-before", ""))
    assert before.select(WHERE).equals(after.select(WHERE))


def test_auto_stops_sign_flips_in_class_scores_though_they_pass_the_guards(run, detector, scenes):
    flips = {"bits": "sign", "layers": ["head.classification_head.*"], "trials": 300, "images": 3}
    guarded = amhr.harden(detector, scenes, method="guard", trials=3, images=20).model
    past_guards, left = (amhr.inject(model, scenes, **flips).sdc01.count for model in (guarded, run.model))
    assert past_guards > 30
    assert 5 * left < past_guards  # α does not reach to all of their kernels


@pytest.mark.parametrize(
    ("options", "bits"),
    [
        ({}, "23-31"),
        ({"bits": "30"}, "23-31"),
        ({"bits": "mantissa"}, "0-31"),
        ({"adjacent": 2}, "0-31"),
        ({"dtype": "float16"}, "10-15"),
        ({"dtype": "int8"}, "all"),
        ({"method": "optimal"}, "exponent"),
    ],
)
def test_the_bits_that_a_search_flips(options, bits):
    defaults = {name: each.default for name, each in inspect.signature(amhr.harden).parameters.items()}
    assert HardenSettings.resolved(defaults | options).for_search().bits == bits


def test_auto_reports_its_guards_and_its_gaps(run):
    checks = run.summary.guards
    assert list(checks.fault_free) == ["as stored", "brighter", "darker", "higher contrast"]
    assert all((harm.changed.count, harm.erased) == (0, 0) for harm in checks.fault_free.values())
    assert checks.bound_faults.trials == 40
    assert "kernels without TMR" in run.summary.unprotected[0]


def test_the_saved_model_guards_counts_and_scrubs(run, scenes):
    model, images = amhr.load_detector(run.folder / "hardened.safetensors").model, [scenes.test[0].image()]
    with torch.no_grad():
        clean = model(images)
        torch.testing.assert_close(clean, run.model(images), rtol=0, atol=0)
        assert dict(model.scrub()) == {"repaired": [], "unrepairable": []}
        model.backbone.features[1].running_mean.view(torch.int32)[3] ^= 1 << 30
        model.backbone.features[1].bias.view(torch.int32)[3] ^= 1 << 29
        model.backbone.features[5].weight.view(torch.int32)[3] ^= 1 << 30
        assert all(found.isfinite().all() for found in model(images)[0].values())
        assert any(firings.calls for firings in amhr.guard_counts(model).values())
        assert len(model.scrub().repaired) == 3
        torch.testing.assert_close(model(images), clean, rtol=0, atol=0)


def test_auto_guards_between_layers_and_its_export_keeps_that(run, tmp_path):
    assert [path for path, each in run.plan.layers.items() if each.output_guard] == [
        path for path in run.plan.layers if path.startswith("head.")
    ]
    assert not any("lack a guard" in each for each in run.summary.unprotected)
    (audit,) = amhr.export(run.model, tmp_path / "model.onnx", runtime="onnxruntime").audits
    assert (audit.guards, audit.voters) == (16, sum(bool(each.tmr) for each in run.plan.layers.values()))


def test_the_engines_agree_on_a_guarded_model_and_its_bounds(run, scenes):
    torch.manual_seed(0)
    image = scenes.test[0].image()
    fast, reference = engines(raw(run.model), image)
    assert Place("weight", "backbone.features.0", 0, "input_guard.high") in fast.visit(image).shapes
    assert compare_engines(fast, reference, image, trials=200) > 20
    assert all(layer.windowed for layer in amhr.inspect(run.model).layers)


def test_a_guard_catches_a_fault_in_what_its_layer_reads(run, detector, scenes):
    image = scenes.test[0].image()
    fault = Fault(Place("activation", "backbone.features.0"), (0, 60, 60), 30)
    outputs = [engines(raw(each), image)[1].visit(image).run([fault])[0] for each in (detector.model, run.model)]
    assert [bool(each.detections.outputs[0].abs().max() < 1e3) for each in outputs] == [False, True]


def test_a_guard_that_erases_objects_is_found_out(run, detector, scenes):
    layers = {}
    for path in ("head.classification_head.module_list.0", "head.classification_head.module_list.1"):
        ranges = dict(run.plan.layers[path].output_guard)
        classes = detector.classes() + 1
        ranges["high"] = [ranges["typical" if n % classes == 1 else "high"][n] for n in range(len(ranges["low"]))]
        layers[path] = {"output_guard": ranges}
    result = amhr.harden(detector, scenes, plan={"layers": layers}, **TINY | {"images": 8})
    assert result.summary.guards.fault_free["as stored"].erased > 0
    assert any("Without any fault, the guards changed" in each for each in result.summary.remarks)


def test_a_latency_limit_sheds_protection_and_says_so(detector, scenes, monkeypatch):
    def by_guards(_original, hardened, _image):
        return 1 + len(find_guards(hardened.model)) / 100

    monkeypatch.setattr("amhr.studies.automatic.latency_ratio", by_guards)
    result = amhr.harden(detector, scenes, max_latency=1.105, search_trials=60, **TINY)
    assert (len(find_guards(result.model)), result.cost.alpha) == (10, 0)
    assert "keeps 10 of 16 guards" in result.summary.remarks[0]
    assert any("lack a guard" in each for each in result.summary.unprotected)
    with pytest.raises(amhr.InputError, match="Even the least protection"):
        amhr.harden(detector, scenes, max_latency=1, alpha=0, **TINY)


def test_shedding_tmr_keeps_the_guards_and_claims_nothing_for_it(detector, scenes, monkeypatch):
    monkeypatch.setattr(
        "amhr.studies.automatic.latency_ratio",
        lambda _, hardened, __: 1 + any(isinstance(each, Tmr) for each in hardened.model.modules()),
    )
    result = amhr.harden(detector, scenes, max_latency=1.5, alpha=1, search_trials=900, **TINY)
    assert (len(find_guards(result.model)), result.cost.alpha, result.summary.search.masked) == (16, 0, {"auto": 0})
    assert "TMR within 0%" in result.summary.remarks[0]


def test_an_alpha_that_the_guards_exceed_is_told(detector, scenes):
    assert "--alpha 0.001 cannot be met" in amhr.harden(detector, scenes, alpha=0.001, **TINY).summary.remarks[0]


class Widening(nn.Conv2d):
    def forward(self, x):
        return super().forward(torch.cat([x, torch.zeros_like(x)], 1))


def odd_layers(features):
    wide = Widening(6, 16, 3, padding=1, bias=False)
    wide.weight.data[:, :3] = features[0].weight
    features[0] = wide
    features[4].weight.data /= 255
    features[4].register_forward_pre_hook(lambda _, inputs: inputs[0] * 255)


def faint_negatives(features):
    for number, module in enumerate(features):
        if isinstance(module, nn.ReLU):
            features[number] = nn.LeakyReLU(0.002)


@pytest.mark.parametrize(("change", "dtype"), [(odd_layers, "float32"), (faint_negatives, "int8")])
def test_the_returned_model_detects_as_the_original_does(detector, scenes, change, dtype):
    change(detector.model.backbone.features)
    result = amhr.harden(detector, scenes, method="guard", trials=3, images=2, dtype=dtype, engine="reference")
    images = [scenes.train[0].image()]
    with torch.no_grad():
        torch.testing.assert_close(result.model(images), detector.model(images), rtol=0, atol=0)


def test_in_int8_auto_spends_its_budget_on_tmr(detector, scenes):
    job = {"trials": 30, "images": 2, "dtype": "int8", "search_trials": 400, "alpha": 0.3}
    assert 0.25 < amhr.harden(detector, scenes, **job).cost.alpha <= 0.3


@pytest.mark.parametrize("family", ["ssdlite", "fcos", "faster-rcnn", "yolo11", "detr"])
def test_each_family_is_guarded_and_loads_again(family, scenes, tmp_path):
    detector = families.build(family, scenes, tmp_path)
    job = {"trials": 60, "search_trials": 40, "images": 1, "bits": 30, "sampling": "layer", "site": ["feature"]}
    result = amhr.harden(detector, scenes, **job, engine="reference", out=tmp_path / "run")
    assert result.after.sdc01.count < result.before.sdc01.count
    assert "non-finite" not in result.after.breakdowns.cause
    image, loaded = scenes.train[0].image(), amhr.load_detector(result.folder / "hardened.safetensors", base=detector)
    assert not judge(detector.detect(image), loaded.detect(image), amhr.Criteria()).sdc01
    assert not loaded.model.scrub().unrepairable


def test_rankings_share_one_search_campaign(detector, scenes, tmp_path):
    job = {"trials": 900, "images": 4, "layers": "backbone.*", "method": "optimal", **FAULTS}
    first = amhr.harden(detector, scenes, **job, search_trials=900, out=tmp_path)
    results = {
        ranking: amhr.harden(detector, scenes, **job, ranking=ranking, search_from=tmp_path)
        for ranking in ("measured", "hessian", "entropy")
    }
    assert all(each.summary.search.events == first.summary.search.events for each in results.values())
    assert len({each.plan.to_json() for each in (first, *results.values())}) == 4
    assert results["measured"].after.sdc01.count <= first.after.sdc01.count
    left = [point.risk_left for point in results["measured"].summary.search.curve]
    assert left == sorted(left, reverse=True)
    assert left[0] > left[-1] == 0
    for change, message in (({"bits": 30}, "has bits 29-30, not 30"), ({"images": 1}, "not a training image here")):
        with pytest.raises(amhr.InputError, match=message):
            amhr.harden(detector, scenes, **job | change, search_from=tmp_path)


@pytest.mark.parametrize("exact", [False, True])
def test_merr_scores_plans_by_real_runs(detector, scenes, exact):
    job = {"faults": 6, "repeats": 2, "trials": 30, "images": 4, "layers": "backbone.*", **FAULTS}
    search = {"search_trials": 300, "episodes": 6, "reward_images": 3, "exact_reward": exact}
    result = amhr.harden(detector, scenes, method="amhr", reward="merr", **search, **job)
    rewards = result.summary.search.rewards if exact else result.summary.search.candidates
    assert len(rewards) == (6 if exact else 5)
    assert 0 <= min(rewards) < max(rewards) <= 1
    assert result.after.under_faults.mean > result.before.under_faults.mean
    job.pop("trials")
    assert amhr.evaluate(result.model, scenes, **job, engine="reference").map50 == result.after.under_faults.mean
