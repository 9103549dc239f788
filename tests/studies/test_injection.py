import json
import threading
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import amhr
from amhr.detectors.identity import fingerprint_model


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
    where = ["trial", "image", "layer", "call", "index", "bit", "replica"]
    fast = amhr.inject(detector, scenes, trials=300, images=2).trials.select(where)
    slow = amhr.inject(detector, scenes, trials=80, images=2, engine="reference").trials.select(where)
    assert slow.equals(fast[:80])


def test_zero_events_still_have_an_upper_bound(detector, scenes):
    result = amhr.inject(detector, scenes, trials=100, images=2, bits=0)
    assert result.sdc.count == 0 < result.sdc01.high


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_bare_model_in_training_mode_is_handed_back_as_it_came(engine, detector, scenes):
    expected = amhr.inject(detector, scenes, trials=60, images=2, bits=30, engine=engine)
    model = detector.model.train()
    model.backbone.extra.eval()
    model.lock = threading.Lock()  # cannot be deep-copied
    modes, weights = [module.training for module in model.modules()], fingerprint_model(model)

    assert amhr.inject(model, scenes, trials=60, images=2, bits=30, engine=engine).sdc01 == expected.sdc01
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
        ({"bits": 32}, "bits 32: .* from 0 to 31"),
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
