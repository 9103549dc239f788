"""Time amhr and PyTorchFI side by side on the reference detectors, on an idle machine: `python -m benchmarks.speed`."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import mkdtemp

import torch
import typer

import amhr
from benchmarks import reference
from benchmarks.pytorchfi_trials import seconds_per_trial

CASES = {
    "ssd-feature": ("ssd", {"site": "feature", "layers": reference.VGG_LAYERS, "trials": 20_000, "images": 50}),
    "ssd-weight": ("ssd", {"site": "weight", "layers": reference.VGG_LAYERS, "trials": 1200, "images": 3}),
    "frcnn-feature": ("frcnn", {"site": "feature", "layers": ["backbone.*"], "trials": 6000, "images": 15}),
}
HARDEN = {"method": "amhr", "alpha": 0.5, "site": "feature", "bits": "exponent", "sampling": "layer", "trials": 10_000}
PAPERS_INJECTIONS = 800 * 500


def main(pytorchfi_trials: int = 60, harden: bool = True) -> None:
    """Every amhr time includes capture, fault-free passes and storing the run. The CLI's include start-up too."""
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    runs = Path(mkdtemp(prefix="amhr-speed-"))
    # The commands come first: on Linux a child's peak memory starts from what its parent holds.
    timings = {
        name: {"CLI": (faults["trials"], *command("inject", model, **faults, sampling="layer", out=runs / name))}
        for name, (model, faults) in CASES.items()
    }
    on_ssd = timings["ssd-feature"]
    on_ssd["default options, CLI"] = (3000, *command("inject", "ssd", out=runs / "default"))
    if harden:
        measured = command("harden", "ssd", **HARDEN, layers=reference.VGG16_LAYERS, out=runs / "harden")
        on_ssd["harden, CLI, against the paper's injections"] = (PAPERS_INJECTIONS, *measured)

    for name, (model, faults) in CASES.items():
        detector, data = reference.load(model)
        start = time.perf_counter()
        result = amhr.inject(detector, data, **faults, sampling="layer")
        timings[name]["API"] = (faults["trials"], time.perf_counter() - start, None)
        baseline = seconds_per_trial(detector, data, result.trials, pytorchfi_trials)
        print(f"{name}, PyTorchFI: {1000 * baseline:.0f} ms a trial")
        for way, (trials, seconds, peak) in timings[name].items():
            memory, each = f", peak {peak / 1e9:.2f} GB" if peak else "", seconds / trials
            print(f"{name}, {way}: {seconds:.0f} s, {1000 * each:.2f} ms a trial, {baseline / each:.1f}×{memory}")


def command(name: str, model: str, **options: object) -> tuple[float, int]:
    """Run `amhr`, and return its wall-clock seconds and peak resident bytes."""
    arguments = [name, *reference.arguments(model)]
    for key, value in options.items():
        arguments += [f"--{key}={each}" for each in (value if isinstance(value, list) else [value])]
    start = time.perf_counter()
    process = subprocess.Popen([Path(sys.executable).with_name("amhr"), *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"amhr {name} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    typer.run(main)
