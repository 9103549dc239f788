import json
import math
import sys
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import amhr
from amhr.cli.app import main
from amhr.engine.exposure import Exposure
from amhr.engine.fast.engine import FastEngine
from amhr.engine.layers import find_layers
from amhr.engine.survey import survey
from amhr.protect.apply import apply_plan
from amhr.protect.model_file import encode_hardened
from amhr.search.ranges import calibrate_guards
from amhr.studies.flight import DAY, Flight
from amhr.studies.outlook import Forecast
from amhr.studies.vulnerability import Evidence, Memory
from benchmarks.simulation import fly

FLIGHT = {"upset_rate": 4e-7, "inferences_per_day": 10_000, "inference_time": 0.2, "scrub_interval": DAY}
TRIALS = {"trials": 1200, "images": 3}


@pytest.fixture(scope="module")
def flown(scenes, tmp_path_factory):
    """A hardened file with guards in the backbone alone and some TMR, and a mission with it."""
    folder, plain = tmp_path_factory.mktemp("mission"), amhr.load_detector("builtin:demo")
    images = [sample.image() for sample in scenes.train[:10]]
    guards = calibrate_guards(Exposure(plain, survey(plain, images[0]), ["backbone.*"], ["feature"]), images)
    layers = guards.model_dump()["layers"]
    layers["backbone.features.4"]["tmr"] = list(range(8))
    plan = amhr.Plan.of({"layers": layers, "check_words": True})
    (folder / "hardened.safetensors").write_bytes(encode_hardened(plain, apply_plan(plain.model, plan), plan))
    hardened = amhr.load_detector(folder / "hardened.safetensors")
    return hardened, plan, amhr.mission(hardened, scenes, **FLIGHT, **TRIALS, out=folder / "run")


@pytest.fixture
def reflown(flown, scenes):
    hardened, _, first = flown
    return lambda **changes: amhr.mission(hardened, scenes, **FLIGHT | TRIALS | changes, trials_from=first.folder)


def overlap(estimate, simulated):
    """The simulation has an interval of its own."""
    return estimate.low <= simulated[2] and simulated[1] <= estimate.high


@pytest.mark.parametrize(("side", "days"), [("before", 30), ("after", 10)])
def test_it_agrees_with_a_simulation_of_flips_building_up(side, days, flown, reflown, detector, scenes):
    flight = {"upset_rate": 4e-7, "inference_time": 0.2, "scrub_interval": days * DAY}
    model = detector if side == "before" else flown[0]
    corrupted, severe, _ = fly(model, scenes.test[:3], **flight, scrubs=150, inferences=2)
    expected = getattr(reflown(**flight).summary, side).total
    assert overlap(expected.corrupted_share, corrupted) and overlap(expected.severe_share, severe)
    # The simulation tells this from a forecast in which flips build up for a quarter of the time.
    hasty = getattr(reflown(scrub_interval=days * DAY / 4).summary, side).total
    assert not overlap(hasty.corrupted_share, corrupted)
    assert side == "after" or not overlap(hasty.severe_share, severe)


def test_it_agrees_with_a_simulation_of_flips_in_buffers(reflown, detector, scenes):
    flight = {"upset_rate": 0.2, "inference_time": 1.0, "scrub_interval": 1e-3}
    corrupted, severe, _ = fly(detector, scenes.test[:3], **flight, scrubs=100, inferences=3)
    expected, shorter = (reflown(**flight | {"inference_time": each}).before.total for each in (1.0, 0.25))
    assert overlap(expected.corrupted_share, corrupted) and overlap(expected.severe_share, severe)
    assert not overlap(shorter.corrupted_share, corrupted)


def test_flips_that_corrupt_only_in_pairs_are_counted(scenes):
    plain = amhr.load_detector(f"{Path(__file__).parents[2]}/examples/own_detector.py:build")
    plan = amhr.Plan.of(
        {"layers": {each.path: {"tmr": list(range(each.kernels))} for each in find_layers(plain.model)}}
    )
    hardened = amhr.load_detector(apply_plan(plain.model, plan))
    flight = {"upset_rate": 2e-4, "inference_time": 1e-3, "scrub_interval": DAY}
    corrupted, _, _ = fly(hardened, scenes.test[:3], **flight, scrubs=200, inferences=2)
    after = amhr.mission(hardened, scenes, **flight, inferences_per_day=1e4, images=3, trials=900).after
    assert after.per_flip.weight_sdc.count == 0
    assert corrupted[1] > 0.1
    assert after.total.corrupted_share.low < corrupted[0] < after.total.corrupted_share.high


def test_the_replicas_and_guards_own_bits_count(flown, detector):
    hardened, _, result = flown
    for outlook, model in ((result.before, detector.model), (result.after, hardened.model)):
        bits = sum(8 * each.nbytes for each in model.state_dict().values() if each.dtype == torch.float32)
        assert outlook.memory.weight_bits == bits
        assert outlook.weight_flips_per_day == pytest.approx(4e-7 * bits)
    memory = result.after.memory
    assert memory.replica_bits == 32 * 2 * 8 * 16 * 9
    assert memory.guard_bits == memory.weight_bits - memory.replica_bits - result.before.memory.weight_bits
    assert result.before.inference_time == 0.2 < result.after.inference_time < 0.25
    assert result.summary.reduction.low > 1


def test_other_rates_and_times_run_no_trial(flown, reflown, monkeypatch):
    monkeypatch.delattr(FastEngine, "__init__")
    first, again = flown[2], reflown(upset_rate=8e-7, scrub_interval="12h", hardened_time="400ms")
    assert again.before.weights == first.before.weights
    ratio = again.after.activation_flips_per_day / first.after.activation_flips_per_day
    assert ratio == pytest.approx(2 * 0.4 / first.after.inference_time)
    with pytest.raises(amhr.InputError, match="has seed 0, not 1"):
        reflown(seed=1)
    with pytest.raises(amhr.InputError, match="differ in their data"):
        reflown(images=4)


def test_a_hardened_model_takes_no_plan(flown, reflown):
    with pytest.raises(amhr.InputError, match="Leave out --plan"):
        reflown(plan=flown[1])


def test_the_recommended_interval_just_meets_the_target(flown, reflown):
    advice = flown[2].after.recommendation
    assert advice.limit == "target"
    assert advice.scrub_interval > flown[2].before.recommendation.scrub_interval
    assert 0.9 < reflown(scrub_interval=advice.scrub_interval).after.total.severe_per_day.high <= 1


def forecast(weight_events=0, buffer_events=0, **changes):
    """Of 1,000 single flips at each site and 100 pools of 64, in a model with 1e9 bits of each kind."""
    severe = [n < events for events in (weight_events, buffer_events) for n in range(1000)]
    trials = {"image": ["a"] * 2000, "site": ["weight"] * 1000 + ["feature"] * 1000, "sdc": severe, "sdc01": severe}
    pools = {"image": ["a"] * 100, "flips": [64] * 100, "alone": [0] * 100, "jointly": [0] * 100}
    pools |= {"pairs": [1000] * 100, "pair_sdc": [0] * 100}
    bits = {"weight_bits": 10**9, "replica_bits": 0, "guard_bits": 0, "check_word_bits": 32_000}
    memory = Memory(**bits, activation_bits=1e9, unsampled=0)
    return Forecast(Flight(**FLIGHT | changes), memory, Evidence(pa.table(trials), pa.table(pools)), 0.2).outlook(None)


@pytest.mark.parametrize(
    ("case", "limit", "interval"),
    [
        ({"buffer_events": 100, "target": 0.1}, "activations", None),
        ({"weight_events": 500, "target": 0.1}, "weights", None),
        ({"target": 0.001}, "trials", None),
        ({"target": 20_000}, "pools", 3.8 * 3600),  # 64 flips, at 400 a day
    ],
)
def test_it_says_what_limits_the_scrub_interval(case, limit, interval):
    advice = forecast(**case).recommendation
    assert (advice.limit, advice.scrub_interval) == (limit, interval)


def test_two_flips_in_a_block_need_a_reload():
    assert forecast().reloads_per_day == pytest.approx(1000 * (2080 * 4e-7) ** 2 / 2, rel=1e-3)


def test_a_plan_resumes_replays_and_meets_the_faults_of_its_hardened_file(flown, detector, scenes, tmp_path):
    job = FLIGHT | {"trials": 20, "images": 2, "engine": "reference"}

    def stop(task, done, total):
        if task.startswith("Pools") and "hardened" in task:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        amhr.mission(detector, scenes, **job, plan=flown[1], out=tmp_path / "plan", progress=stop)
    planned = amhr.mission(detector, scenes, **job, plan=flown[1], out=tmp_path / "plan")
    whole = amhr.mission(flown[0], scenes, **job, out=tmp_path / "file")
    assert (planned.before, planned.after) == (whole.before, whole.after)
    for run, original, file in (("plan", False, "trials.parquet"), ("file", True, "trials-before.parquet")):
        row = pq.read_table(tmp_path / run / file).to_pylist()[4]
        assert amhr.replay(tmp_path / run, 4, original=original).summary.before == pytest.approx(row["before"])


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("10min", 600), ("1.5 h", 5400), ("50ms", 0.05), ("2 days", 2 * DAY), ("1e2", 100), (timedelta(hours=1), 3600)],
)
def test_times_as_they_are_typed(text, seconds):
    assert Flight(**FLIGHT | {"scrub_interval": text}).scrub_interval == seconds


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"upset_rate": -1e-7}, "upset_rate"),
        ({"upset_rate": math.nan}, "finite number"),
        ({"inferences_per_day": 0}, "greater than 0"),
        ({"inference_time": "10s"}, "more than a day.*at most 8,640 inferences"),
        ({"scrub_interval": "10m"}, "as in 0.2s or 10min"),
        ({"scrub_interval": "-1h"}, "scrub_interval"),
        ({"hardened_time": 1}, "needs a hardened model"),
        ({"trials": 1}, "trials 1"),
        ({"trials_from": "nowhere"}, "holds no finished mission"),
    ],
)
def test_an_impossible_flight_is_refused(detector, scenes, changes, message):
    with pytest.raises(amhr.InputError, match=message):
        amhr.mission(detector, scenes, **FLIGHT | changes)


def test_the_command_prints_the_assumptions_beside_a_plain_models_result(monkeypatch, capsys, tmp_path):
    options = "--upset-rate 4e-7 --inferences-per-day 1e4 --inference-time 0.2s --scrub-interval 1h --dtype int8"
    arguments = f"amhr mission builtin:demo builtin:demo {options} --trials 10 --images 1 --engine reference".split()
    monkeypatch.setattr(sys, "argv", [*arguments, "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match="0"):
        main()
    out, summary = capsys.readouterr().out, json.loads((tmp_path / "summary.json").read_text())
    assert (summary["after"], summary["settings"]["scrub_interval"]) == (None, 3600)
    assert all(each in out for each in (*summary["assumptions"], "severe errors a day", "Scrub interval for a target"))
    assert summary["before"]["total"]["severe_per_day"]["high"] > 0
