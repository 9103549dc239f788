import json
import subprocess
import sys

import pytest

from amhr.cli.app import main
from tests.data import formats

DEMO = ["builtin:demo", "builtin:demo"]


@pytest.fixture
def amhr(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["amhr", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_json_prints_the_stored_summary_alone(amhr, tmp_path):
    code, out, err = amhr("inject", *DEMO, "--trials", "50", "--images", "2", "--iou", "0.5", "--out", "run", "--json")
    assert code == 0
    assert json.loads(out) == json.loads((tmp_path / "run/summary.json").read_text())
    assert json.loads(out)["settings"]["criteria"]["iou"] == 0.5
    assert "Injecting: 50 of 50" in err


def test_the_data_options_reach_a_job_and_its_replay(amhr, scenes, tmp_path):
    formats.dota(tmp_path / "dota", scenes.test[:2], scenes.classes)
    (tmp_path / "dota/images").rename(tmp_path / "pictures")
    (tmp_path / "classes.txt").write_text("\n".join(scenes.classes))
    options = ["--image-dir", "pictures", "--classes", "classes.txt", "--tile", "120", "--engine", "reference"]
    code, out, _ = amhr("inject", "builtin:demo", "dota", *options, "--trials", "4", "--out", "run", "--json")
    assert (code, json.loads(out)["map50"] > 0.5) == (0, True)
    (tmp_path / "pictures").rename(tmp_path / "moved")
    assert "--image-dir" in amhr("replay", "run", "0")[2]
    assert "@120x120+" in amhr("replay", "run", "0", "--image-dir", "moved")[1]


def test_without_out_each_job_has_its_own_folder(amhr, tmp_path):
    outputs = [amhr("eval", *DEMO, "--images", images)[1] for images in ("2", "3", "2")]
    assert len(list((tmp_path / "runs").iterdir())) == 2
    assert outputs[0] == outputs[2]
    assert "mAP50" in outputs[0]
    assert "generated" in outputs[0]


def test_train_and_then_inspect_the_result(amhr):
    options = "--epochs 0.08 --size 64 --backbone random --out run"
    code, out, err = amhr("train", "ssd-mobilenetv2", "builtin:demo", *options.split())
    assert code == 0
    assert "in 2 steps" in out
    assert "run/model.safetensors as MODEL" in out
    assert "on 32 test images" in err
    assert "backbone.features.0" in amhr("inspect", "run/model.safetensors")[1]


def test_harden_and_then_inspect_the_result(amhr):
    options = "--layers backbone.features.[04] --layers *.extra.* --trials 100 --images 2 --bits 30 --out run"
    code, out, _ = amhr("harden", *DEMO, "--method", "handcrafted", "--ratios", "1,0.25,0", *options.split())
    assert code == 0
    assert "Fewer severe errors" in out
    assert "32 (8 in TMR)" in amhr("inspect", "run/hardened.safetensors")[1]
    first = json.loads(amhr("inspect", "run/hardened.safetensors", "--json")[1])["layers"][0]
    assert first == {
        "path": "backbone.features.0",
        "type": "TmrConv2d",
        "block": "backbone.features at 1/1",
        "kernels": 16,
        "protected": 16,
        "outputs": [[16, 128, 128]],
        "flops": 2 * 48 * 27 * 128**2,
        "weight_bits": 32 * (48 * 27 + 4 * 16),
        "feature_bits": 32 * 48 * 128**2,
        "activation_bits": 32 * 3 * 128**2,
        "windowed": True,
        "in_tail": False,
        "dense_after": [],
    }


def test_inject_break_down_run_the_list_again_and_replay(amhr, tmp_path):
    job = [
        "inject",
        *DEMO,
        *["--site", "weight", "--site", "feature", "--bits", "30", "--trials", "40", "--images", "2", "--out", "run"],
    ]
    assert "weight faults" in amhr(*job)[1]
    code, out, err = amhr(*job, "--by", "layer", "--by", "bit")
    assert (code, err, "backbone.features.0 " in out) == (0, "", True)
    again = json.loads(amhr("inject", *DEMO, "--faults-from", "run/trials.parquet", "--json")[1])
    assert again["breakdowns"] == json.loads(amhr(*job, "--json")[1])["breakdowns"]
    assert "float32 bit" in amhr("replay", "run", "7")[1]
    assert json.loads(amhr("replay", "run", "7", "--json")[1])["site"] == "weight"
    assert (tmp_path / "run/replay-7.png").is_file()


def test_eval_under_faults_in_another_format(amhr):
    out = amhr(
        "eval",
        *DEMO,
        *["--faults", "50", "--repeats", "2", "--site", "feature,weight", "--dtype", "float16", "--images", "2"],
    )[1]
    assert all(text in out for text in ("simulated float16", "mean mAP50 under 50 faults", "standard deviation"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inject", *DEMO, "--layers", "[bold]x"], "No layer matches '[bold]x'"),
        (["inject", *DEMO, "--band", "0.5"], "must not exceed the threshold"),
        (["inject", *DEMO, "--out", "/dev/null/run"], "Not a directory"),
        (["inject", *DEMO, "--by", "colour"], "--by takes site, block"),
        (["inject", *DEMO, "--site", "weights"], "'feature', 'weight' or 'activation'"),
        (["inject", *DEMO, "--dtype", "int8", "--bits", "exponent"], "for int8, give all, sign, a bit from 0 to 7"),
        (["replay", ".", "0"], "holds no finished run"),
        (["fetch", "nwpu"], "It knows nwpu-vhr10"),
        (["eval", "builtin:demo", "."], "holds no images"),
        (["harden", *DEMO, "--split", "train"], "verifies on the test split"),
        (["harden", *DEMO, "--ratios", "half"], "--ratios takes numbers"),
        (["harden", *DEMO, "--plan", "absent.json"], "absent.json cannot be read"),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_two(amhr, arguments, message):
    code, out, err = amhr(*arguments)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert message in err


def test_help_does_not_wait_for_torch():
    script = "import sys, amhr.cli.app; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_export_says_what_it_wrote_and_scrub_exits_with_1_past_repair(amhr, tmp_path):
    code, out, _ = amhr(
        "export", "builtin:demo", "--out", "flight/m.onnx", "--size", "96 X 160", "--runtime", "onnxruntime"
    )
    assert code == 0
    assert "image [1, 3, 96, 160]" in out
    assert "holds no guard or TMR" in out
    file = tmp_path / "flight/m.onnx"
    content = file.read_bytes()
    file.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    code, out, _ = amhr("scrub", str(file), "--json")
    assert (code, json.loads(out)["repaired"]) == (0, [{"tensor": "m.onnx", "element": 0, "bit": 0}])
    assert file.read_bytes() == content
    file.write_bytes(bytes([content[0] ^ 3]) + content[1:])
    code, out, _ = amhr("scrub", str(file))
    assert code == 1
    assert "Bytes 0 to 255" in out
