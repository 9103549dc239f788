import json

import pyarrow.parquet as pq
import pytest
import torch

import amhr
from amhr.detectors.identity import fingerprint_model
from amhr.engine.survey import survey
from amhr.metrics.verdict import judge
from tests import families

SMALL = {"trials": 100, "images": 3, "bits": 30, "layers": ["backbone.*"]}
FAULT = ["image", "layer", "call", "index", "bit", "replica"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return amhr.demo(out=tmp_path_factory.mktemp("demo"))


def stored(run, name):
    return pq.read_table(run.folder / name)


def test_amhr_beats_uniform_on_held_out_faults_within_its_budget(run, detector, scenes):
    settings = {key: run.summary.settings[key] for key in ("trials", "images", "bits", "sampling", "layers")}
    uniform = amhr.harden(detector, scenes, method="uniform", **settings)
    assert uniform.before == run.before
    assert run.after.sdc01.count < uniform.after.sdc01.count < run.before.sdc01.count
    assert run.reduction.low > 1.5
    masked = run.summary.search.masked
    assert 0.9 * masked["optimal"] <= masked["amhr"] <= masked["optimal"]
    assert len(run.summary.search.rewards) == 800
    assert 0.45 < run.cost.alpha <= 0.5


def test_verification_uses_the_same_faults_on_images_that_the_search_never_saw(run, scenes):
    search, before, after = (stored(run, f"trials{name}.parquet") for name in ("-search", "-before", ""))
    assert before.select(FAULT).equals(after.select(FAULT))
    assert set(search["image"].to_pylist()) <= {sample.name for sample in scenes.train}
    assert set(after["image"].to_pylist()) <= {sample.name for sample in scenes.test}
    places = [{repr(row) for row in table.select(FAULT[1:]).to_pylist()} for table in (search, after)]
    assert len(places[0] & places[1]) < 5
    assert sum(after["sdc01"].to_pylist()) == run.after.sdc01.count


def test_verification_runs_the_voter_and_is_no_look_up(detector, scenes, monkeypatch):
    full = amhr.harden(detector, scenes, method="uniform", alpha=1, **SMALL)
    assert full.after.sdc.count == 0 < full.before.sdc01.count
    monkeypatch.setattr("amhr.protect.tmr.vote", lambda a, b, c: c)
    broken = amhr.harden(detector, scenes, method="uniform", alpha=1, **SMALL)
    assert 0 < broken.after.sdc01.count < broken.before.sdc01.count


def test_the_cost_is_that_of_three_replicas(run, detector):
    chosen, whole = (
        sum(usage.flops for usage in survey(detector, detector.blank_image()).matching(patterns))
        for patterns in (["backbone.*"], [])
    )
    assert run.cost.flops_ratio == pytest.approx(1 + 2 * run.cost.alpha * chosen / whole)
    assert run.cost.memory_ratio > 1


@torch.no_grad()
def test_the_saved_model_loads_and_detects_as_the_original_does(run, detector, scenes):
    assert run.after.map50 == pytest.approx(run.before.map50, abs=1e-6)
    loaded = amhr.load_detector(run.folder / "hardened.safetensors")
    images = [sample.image() for sample in scenes.test[:4]]
    torch.testing.assert_close(loaded.model(images), run.model(images), rtol=0, atol=0)
    torch.testing.assert_close(loaded.model(images), detector.model(images), rtol=0, atol=1e-3)

    settings = {key: run.summary.settings[key] for key in ("trials", "images", "bits", "sampling", "layers")}
    assert amhr.inject(loaded, scenes, **settings).sdc01 == run.after.sdc01
    assert amhr.evaluate(loaded, scenes, images=settings["images"]).map50 == pytest.approx(run.after.map50, abs=1e-6)
    with pytest.raises(amhr.InputError, match="already hardened"):
        amhr.harden(loaded, scenes)


def test_the_summary_has_the_documented_keys(run):
    summary = json.loads((run.folder / "summary.json").read_text())
    for side in ("before", "after"):
        assert summary[side]["sites"] == {"feature": {key: summary[side][key] for key in ("sdc", "sdc01")}}
    assert summary["cost"].keys() == {"alpha", "flops_ratio", "memory_ratio", "latency_ratio"}
    assert summary["synthetic"]


def test_a_stored_plan_skips_the_search_and_leaves_the_model_alone(run, detector, scenes):
    weights = fingerprint_model(detector.model)
    result = amhr.harden(detector.model, scenes, plan=run.folder / "plan.json", **SMALL)
    assert (result.plan, result.cost.alpha, result.summary.search) == (run.plan, run.cost.alpha, None)
    assert fingerprint_model(detector.model) == weights


@pytest.mark.parametrize("family", ["ssdlite", "retinanet", "fcos", "faster-rcnn"])
def test_full_tmr_masks_every_kernel_fault_in_each_family(family, scenes, tmp_path):
    """Between them they have batch and group norms, depthwise convolutions, shared heads and RoI layers."""
    detector = families.build(family, scenes, tmp_path)
    job = {"trials": 120, "images": 1, "bits": 30, "sampling": "layer", "site": ["feature", "weight"]}
    result = amhr.harden(detector, scenes, method="uniform", alpha=1, **job, out=tmp_path / "run")
    assert result.after.fallback is None
    assert result.after.sites.keys() == {"feature", "weight"}
    before, after = (
        [
            row["sdc01"]
            for row in stored(result, name).to_pylist()
            if row["layer"] in result.plan.layers and row["parameter"] in (None, "weight", "bias")
        ]
        for name in ("trials-before.parquet", "trials.parquet")
    )
    assert (len(after), sum(after)) == (len(before), 0)
    assert sum(before) > 5
    assert result.cost.alpha == 1

    image, loaded = scenes.test[0].image(), amhr.load_detector(result.folder / "hardened.safetensors", base=detector)
    assert not judge(detector.detect(image), loaded.detect(image), amhr.Criteria()).sdc01


def test_the_search_learns_from_weight_faults_in_int8(detector, scenes):
    job = {"trials": 300, "images": 2, "site": "all", "dtype": "int8", "bits": 7, "sampling": "layer"}
    result = amhr.harden(detector, scenes, method="optimal", search_trials=600, **job)
    assert result.summary.search.masked["optimal"] > 0
    assert result.after.sites["activation"] == result.before.sites["activation"]
    assert result.after.sdc.count < result.before.sdc.count
    assert result.after.map50 == result.before.map50


def test_handcrafted_takes_the_users_ratios(detector, scenes):
    result = amhr.harden(detector, scenes, method="handcrafted", ratios=[1, 0.5, *[0] * 6], **SMALL)
    assert [len(protection.tmr) for protection in result.plan.layers.values()] == [16, 16, *[0] * 6]


PLAN = amhr.Plan(layers={"backbone.features.7": {"tmr": list(range(32))}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 1.5}, "alpha 1.5"),
        ({"alpha": float("nan")}, "alpha nan"),
        ({"plan": PLAN, "alpha": 0.1}, "give --alpha 0.223"),
        ({"plan": PLAN, "layers": ["head.*"]}, "not among the chosen layers"),
        ({"plan": PLAN, "method": "uniform"}, "either --plan or --method"),
        ({"method": "handcrafted", "ratios": [1] * 12}, "more FLOPs than --alpha 0.5"),
        ({"method": "uniform", "max_latency": 2}, "--max-latency needs --method auto"),
        ({"max_latency": 0.5}, "max_latency 0.5"),
        ({"ranking": "entropy"}, "--ranking needs --method amhr"),
        ({"reward": "merr"}, "--reward merr needs --method amhr"),
        ({"method": "amhr", "exact_reward": True}, "--exact-reward needs --reward merr"),
        ({"repeats": 3}, "--repeats needs --faults"),
        ({"method": "guard", "alpha": 0.5}, "no TMR for --alpha"),
        ({"method": "optimal", "search_from": "absent"}, "holds no finished search"),
        ({"ratios": [0.1] * 12}, "--ratios needs --method handcrafted"),
        ({"method": "amhr", "site": "activation"}, "no choice of kernels masks it"),
        ({"method": "optimal", "bits": 0, "images": 2, "search_trials": 50}, "None of 50 search trials"),
    ],
)
def test_a_mistake_is_named(detector, scenes, options, message):
    with pytest.raises(amhr.InputError, match=message):
        amhr.harden(detector, scenes, **options)


def test_tied_weights_meet_the_same_faults_before_and_after(detector, scenes, tmp_path):
    features = detector.model.backbone.features
    detector.model.backbone.extra[1].weight = features[21].weight
    result = amhr.harden(detector, scenes, method="uniform", **SMALL, site="weight", out=tmp_path)
    assert stored(result, "trials-before.parquet").select(FAULT).equals(stored(result, "trials.parquet").select(FAULT))
