import errno
import json
import os
import signal
import subprocess
import sys

import pytest
import torch

import amhr
from amhr.campaign.folder import open_run
from amhr.engine.fast.engine import FastEngine

JOB = {"trials": 200, "images": 4, "bits": "exponent"}


def stop_at(wanted, after):
    def progress(task, done, total):
        if task == wanted and done >= after:
            raise KeyboardInterrupt

    return progress


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def rows(result):
    return repr(result.trials.to_pylist())  # NaN is not equal to itself


@pytest.fixture
def visits(monkeypatch):
    seen, visit = [], FastEngine.visit
    monkeypatch.setattr(FastEngine, "visit", lambda engine, image: seen.append(image) or visit(engine, image))
    return seen


def test_an_interrupted_campaign_resumes_where_it_stopped(detector, scenes, tmp_path, visits, monkeypatch):
    monkeypatch.setattr(FastEngine, "batch", 25)
    with pytest.raises(KeyboardInterrupt):
        amhr.inject(detector, scenes, **JOB, out=tmp_path, progress=stop_at("Injecting", 125))
    assert not (tmp_path / "summary.json").exists()
    visits.clear()
    resumed = amhr.inject(detector, scenes, **JOB, out=tmp_path)
    assert len(visits) == 2
    assert rows(resumed) == rows(amhr.inject(detector, scenes, **JOB))
    assert {path.name for path in contents(tmp_path)} == {"images.json", "run.json", "summary.json", "trials.parquet"}

    stored = contents(tmp_path)
    visits.clear()
    assert amhr.inject(detector, scenes, **JOB, out=tmp_path).summary == resumed.summary
    assert not visits
    assert contents(tmp_path) == stored


def test_a_killed_process_leaves_a_folder_that_resumes(detector, scenes, tmp_path):
    script = f"""
import os, amhr
amhr.inject(amhr.load_detector("builtin:demo"), amhr.load_dataset("builtin:demo"), **{JOB}, out={str(tmp_path)!r},
            progress=lambda task, done, total: done == 100 and os.kill(os.getpid(), {signal.SIGKILL:d}))"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert rows(amhr.inject(detector, scenes, **JOB, out=tmp_path)) == rows(amhr.inject(detector, scenes, **JOB))


def test_harden_interrupted_in_every_stage_ends_as_an_unbroken_run(detector, scenes, tmp_path):
    job = JOB | {"method": "amhr", "search_trials": 400, "episodes": 105, "layers": ["backbone.*"]}
    for task in (
        "Search campaign",
        "Training the agent",
        "Verifying the original model",
        "Verifying the hardened model",
    ):
        with pytest.raises(KeyboardInterrupt):
            amhr.harden(detector, scenes, **job, out=tmp_path, progress=stop_at(task, 50))
    resumed = amhr.harden(detector, scenes, **job, out=tmp_path, progress=stop_at("Training the agent", 0))
    unbroken = amhr.harden(detector, scenes, **job)
    assert (resumed.plan, resumed.before, resumed.after) == (unbroken.plan, unbroken.before, unbroken.after)


def test_other_settings_models_and_data_are_refused_by_name(detector, scenes, tmp_path):
    amhr.inject(detector, scenes, **JOB, out=tmp_path)
    stored = contents(tmp_path)
    with pytest.raises(amhr.InputError, match="with seed 0, and this one has 1"):
        amhr.inject(detector, scenes, **JOB, seed=1, out=tmp_path)
    with pytest.raises(amhr.InputError, match="with command inject, and this one has eval"):
        amhr.evaluate(detector, scenes, out=tmp_path)
    with pytest.raises(amhr.InputError, match="data fingerprint"):
        amhr.inject(detector, type(scenes)("other", scenes.classes, (), (), scenes.train), **JOB, out=tmp_path)
    other_nms, other_weight = amhr.load_detector("builtin:demo"), amhr.load_detector("builtin:demo")
    other_nms.model.nms_thresh = 0.5
    with torch.no_grad():
        other_weight.model.backbone.features[0].weight[0, 0, 0, 0] += 1e-3
    for other in (other_nms, other_weight):
        with pytest.raises(amhr.InputError, match="model fingerprint"):
            amhr.inject(other, scenes, **JOB, out=tmp_path)
    assert contents(tmp_path) == stored


def test_a_run_that_failed_before_any_work_does_not_block_its_correction(detector, scenes, tmp_path):
    blind = amhr.load_detector("builtin:demo")
    blind.model.score_thresh = 1.0
    with pytest.raises(amhr.InputError, match="detects nothing"):
        amhr.inject(blind, scenes, **JOB, out=tmp_path)
    assert amhr.inject(detector, scenes, **JOB, out=tmp_path).sdc.trials == 200


@pytest.mark.parametrize("name", ["notes.txt", "summary.json", "run.json"])
def test_someone_elses_folder_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(amhr.InputError, match=r"not an amhr run|not a valid"), open_run(out, {}, 0):
            pass
    assert contents(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_a_folder_takes_one_job_at_a_time(tmp_path):
    with (
        open_run(tmp_path, {}, 0),
        pytest.raises(amhr.InputError, match="Another amhr process"),
        open_run(tmp_path, {}, 0),
    ):
        pass


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with open_run(tmp_path, {}, 0) as folder:
        folder.write("plan.json", b"1")
        stored = contents(tmp_path)
        monkeypatch.setattr(os, "fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            folder.write("plan.json", b"22")
    assert contents(tmp_path) == stored
    assert json.loads((tmp_path / "run.json").read_text())["format"] == 1
