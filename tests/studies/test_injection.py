import itertools
import json
import threading
from collections import Counter
from dataclasses import replace
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import amhr
from amhr.detectors.identity import fingerprint_model
from amhr.metrics.intervals import Rate
from tests import families


def test_the_stored_run_holds_true_flips_and_the_rates_follow_from_it(detector, scenes, tmp_path):
    result = amhr.inject(detector, scenes, trials=503, images=5, bits="29-30", sampling="layer", out=tmp_path)
    trials, summary = pq.read_table(tmp_path / "trials.parquet"), json.loads((tmp_path / "summary.json").read_text())
    assert trials["trial"].to_pylist() == list(range(503))
    assert sorted(Counter(trials["image"].to_pylist()).values()) == [100, 100, 101, 101, 101]

    before, after = (trials[key].to_numpy() for key in ("before", "after"))
    assert np.array_equal(before.view(np.uint32) ^ after.view(np.uint32), 1 << trials["bit"].to_numpy())
    assert np.isnan(after).any()
    assert trials["after"].null_count == 0

    severe = trials["sdc01"].to_numpy()
    assert 0 < severe.sum() == summary["sdc01"]["count"] == result.sdc01.count < result.sdc.count
    assert np.array_equal(severe, trials["cause"].is_valid().to_numpy())
    assert summary["sdc01"].keys() == {"count", "trials", "rate", "low", "high"}
    assert summary["across_images"]["sdc01"]["low"] < severe.mean() < summary["across_images"]["sdc01"]["high"]
    assert (summary["format"], summary["synthetic"], summary["settings"]["bits"]) == (1, True, "29-30")


def test_a_fault_depends_on_neither_the_engine_nor_the_number_of_trials(detector, scenes):
    where = ["trial", "image", "site", "layer", "call", "parameter", "index", "bit", "replica"]
    fast = amhr.inject(detector, scenes, trials=300, images=2, site="all").trials.select(where)
    slow = amhr.inject(detector, scenes, trials=80, images=2, site="all", engine="reference").trials.select(where)
    assert slow.equals(fast[:80])


@pytest.mark.parametrize(("dtype", "pattern"), [("float16", torch.float16), ("bfloat16", torch.bfloat16)])
def test_adjacent_bits_of_the_stored_format_are_flipped(detector, scenes, dtype, pattern):
    trials = amhr.inject(detector, scenes, trials=150, images=1, site="all", dtype=dtype, adjacent=3).trials
    before, after = (torch.tensor(trials[key].to_numpy()) for key in ("before", "after"))
    assert torch.equal(before.to(pattern).float(), before)
    flipped = (before.to(pattern).view(torch.int16) ^ after.to(pattern).view(torch.int16)).int() & 0xFFFF
    assert torch.equal(flipped[~after.isnan()], 7 << torch.tensor(trials["bit"].to_numpy())[~after.isnan()])
    assert set(trials["bit"].to_pylist()) == set(range(14))


def test_each_breakdown_uses_its_own_trials(detector, scenes):
    result = amhr.inject(detector, scenes, trials=301, images=3, site="all", bits="28-30", sampling="layer")
    rows = result.trials.to_pylist()
    for key in ("site", "block", "layer", "bit"):
        groups = getattr(result.breakdowns, key)
        assert groups.keys() == {str(row[key]) for row in rows}
        for name, rates in groups.items():
            own = [row["sdc01"] for row in rows if str(row[key]) == name]
            assert rates.sdc01 == Rate.of(sum(own), len(own))
    assert sum(rate.count for rate in result.breakdowns.cause.values()) == result.sdc01.count > 0
    assert list(result.breakdowns.block)[:4] == [f"backbone.features at 1/{scale}" for scale in (1, 2, 4, 8)]
    assert sorted(Counter((row["image"], row["site"]) for row in rows).values()) == [33] * 5 + [34] * 4
    assert 0 < result.ivmod.count == sum(row["ivmod"] for row in rows) <= result.sdc.count


def test_it_stops_at_the_precision_after_whole_rounds(detector, scenes):
    job = {"images": 7, "bits": 30, "precision": 0.04}
    result = amhr.inject(detector, scenes, **job)
    assert result.summary.precision_reached
    assert 0.03 < (result.sdc01.high - result.sdc01.low) / 2 <= 0.04
    assert set(Counter(result.trials["image"].to_pylist()).values()) == {result.sdc01.trials / 7}
    assert amhr.inject(detector, scenes, images=7, bits=30, trials=result.sdc01.trials).sdc01 == result.sdc01
    capped = amhr.inject(detector, scenes, **job, trials=60)
    assert (capped.sdc01.trials, capped.summary.precision_reached) == (60, False)


def test_without_fitting_labels_there_is_no_ivmod_and_no_map(detector, scenes):
    result = amhr.inject(detector, replace(scenes, classes=("thing",)), trials=20, images=1)
    assert (result.ivmod, result.summary.map50, result.trials["ivmod"].null_count) == (None, None, 20)


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_fault_in_an_roi_layer_without_proposals_is_not_counted(engine, scenes, tmp_path):
    detector, (busy, other) = families.build("faster-rcnn", scenes, tmp_path), scenes.test[:2]
    rpn = detector.model.rpn
    propose = rpn.filter_proposals
    # The second image is wider, and that stands for a scene in which the RPN finds nothing.
    rpn.filter_proposals = lambda *a: [[each[0][: 30 * (a[2][0][1] == 96)]] for each in propose(*a)]
    wide = BytesIO()
    Image.new("RGB", (150, 100)).save(wide, "png")
    empty = replace(other, source=wide.getvalue())
    data = replace(scenes, all=(busy, empty), test=(busy, empty))
    result = amhr.inject(detector, data, trials=60, site="all", layers="roi_heads.*", engine=engine)
    assert (result.sdc01.trials, result.summary.unfired, result.summary.fallback) == (30, 30, None)
    assert set(result.trials["image"].to_pylist()) == {busy.name}
    rows = result.trials.to_pylist()
    assert len({row["index"][0] for row in rows if row["site"] == "feature"}) > 1  # the RoI's number stays

    moved = pa.Table.from_pylist([rows[0], *(row | {"image": empty.name} for row in rows[1:])])
    listed = amhr.inject(detector, data, faults_from=moved, engine=engine)
    assert (listed.sdc01.trials, listed.summary.unfired) == (1, 29)


def test_an_interrupted_weight_campaign_leaves_the_weights_as_they_were(detector, scenes):
    weights, calls = fingerprint_model(detector.model), itertools.count()

    def interrupt(*_):
        if next(calls) == 40:
            raise KeyboardInterrupt

    detector.model.head.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        amhr.inject(detector, scenes, trials=50, images=1, site="weight", dtype="int8", engine="reference")
    assert fingerprint_model(detector.model) == weights


def test_zero_events_still_have_an_upper_bound(detector, scenes):
    result = amhr.inject(detector, scenes, trials=100, images=2, bits=0)
    assert result.sdc.count == 0 < result.sdc01.high


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_bare_model_in_training_mode_is_handed_back_as_it_came(engine, detector, scenes):
    job = {"trials": 60, "images": 2, "bits": 14, "site": "all", "dtype": "bfloat16", "engine": engine}
    expected = amhr.inject(detector, scenes, **job)
    model = detector.model.train()
    model.backbone.extra.eval()
    model.lock = threading.Lock()  # cannot be deep-copied
    modes, weights = [module.training for module in model.modules()], fingerprint_model(model)

    assert amhr.inject(model, scenes, **job).sdc01 == expected.sdc01
    assert [module.training for module in model.modules()] == modes
    assert fingerprint_model(model) == weights
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert torch.is_grad_enabled()


def test_a_channels_last_model_gives_the_same_verdicts(detector, scenes):
    plain = amhr.inject(detector, scenes, trials=100, images=2, bits=30)
    other = amhr.inject(detector.model.to(memory_format=torch.channels_last), scenes, trials=100, images=2, bits=30)
    assert other.trials["sdc01"] == plain.trials["sdc01"]
    assert other.summary.fingerprints == plain.summary.fingerprints


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": ["backbone.*", "backbone.feature.*"]}, r"Did you mean 'backbone.features.\*'\? .* all 12"),
        ({"layers": "backbone.features.1"}, "No layer matches 'backbone.features.1'"),
        ({"bits": 32}, "bits '32': .* from 0 to 31"),
        ({"bits": 30, "dtype": "float16"}, "for float16, .* from 0 to 15"),
        ({"bits": 30, "adjacent": 2}, "within --bits 30, which spans 1"),
        ({"precision": 0}, "precision 0"),
        ({"site": []}, "site"),
        ({"trials": 0}, "trials 0: .* greater than 0"),
        ({"trials": 10**12}, "less than or equal to 10000000"),
        ({"images": -1}, "images -1"),
        ({"seed": -1}, "seed -1"),
        ({"split": "val"}, "'test', 'train' or 'all'"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(detector, scenes, tmp_path, options, message):
    with pytest.raises(amhr.InputError, match=message):
        amhr.inject(detector, scenes, **options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
