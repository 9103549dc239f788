import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import amhr

JOB = {"trials": 90, "images": 2, "site": "all", "sampling": "layer"}


@pytest.mark.parametrize(("dtype", "bits"), [("float32", 30), ("int8", 7)])
def test_a_trial_comes_out_as_it_was_recorded(detector, scenes, tmp_path, dtype, bits):
    rows = amhr.inject(detector, scenes, **JOB, dtype=dtype, bits=bits, out=tmp_path).trials.to_pylist()
    for row in {row["site"]: row for row in sorted(rows, key=lambda row: (row["sdc01"], row["sdc"]))}.values():
        result = amhr.replay(tmp_path, row["trial"])
        summary = result.summary
        assert (summary.sdc, summary.sdc01, summary.cause) == (True, row["sdc01"], row["cause"])
        assert [summary.before, summary.after] == pytest.approx([row["before"], row["after"]], rel=1e-3, nan_ok=True)
        assert json.loads(summary.model_dump_json())["after"] is not None
        pixels = np.asarray(Image.open(tmp_path / f"replay-{row['trial']}.png"))
        assert (pixels[:, :720] == (0, 229, 255)).all(-1).any()
        assert (pixels[:, 720:] == (255, 214, 0)).all(-1).any() == (result.faulty.scores >= 0.3).any()


def test_a_harden_run_is_replayed_on_either_model(detector, scenes, tmp_path):
    amhr.harden(detector, scenes, method="uniform", alpha=1, trials=60, images=1, bits=30, out=tmp_path)
    trial = pq.read_table(tmp_path / "trials-before.parquet")["sdc01"].to_pylist().index(True)
    assert amhr.replay(tmp_path, trial, original=True).summary.sdc01
    assert not amhr.replay(tmp_path, trial, out=tmp_path / "new/picture.png").summary.sdc
    assert (tmp_path / "new/picture.png").is_file()


def test_another_model_image_or_trial_is_refused(detector, scenes, tmp_path):
    amhr.inject(detector.model, scenes, trials=5, images=1, out=tmp_path)
    other_image = replace(scenes, all=(replace(scenes.test[1], name=scenes.test[0].name),))
    other_model = amhr.load_detector("builtin:demo")
    other_model.model.nms_thresh = 0.9
    for trial, options, message in [
        (0, {}, "as a Python object"),
        (5, {"detector": detector}, "between 0 and 4"),
        (0, {"detector": other_model}, "not the model that this run used"),
        (0, {"detector": detector, "data": other_image}, "not as this run read it"),
    ]:
        with pytest.raises(amhr.InputError, match=message):
            amhr.replay(tmp_path, trial, **options)


def test_a_run_starts_only_code_that_the_user_has_opened(scenes, tmp_path, own_state, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import amhr, pathlib\n"
        "pathlib.Path(__file__).with_name('ran').touch()\n"
        "def build(): return amhr.load_detector('builtin:demo').model\n"
    )
    monkeypatch.chdir(tmp_path)
    amhr.inject(amhr.load_detector("mine.py:build"), scenes, trials=5, images=1, out="run")
    monkeypatch.chdir(tmp_path / "run")
    assert amhr.replay(".", 0).summary.trial == 0

    shutil.rmtree(own_state / "amhr")  # as for someone who was sent the run
    (tmp_path / "ran").unlink()
    with pytest.raises(amhr.InputError, match="never starts code by itself"):
        amhr.replay(".", 0)
    assert not (tmp_path / "ran").exists()
