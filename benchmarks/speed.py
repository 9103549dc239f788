"""Time amhr and PyTorchFI side by side on the reference SSD, on an idle machine: `python -m benchmarks.speed`."""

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

TRIALS, IMAGES = 20_000, 50
PAPERS_INJECTIONS = 800 * 500


def main(pytorchfi_trials: int = 100, harden: bool = True) -> None:
    """Every amhr time includes capture, fault-free passes and storing the run. The CLI's include start-up too."""
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    runs = Path(mkdtemp(prefix="amhr-speed-"))
    weights, folder = reference.paths()
    on_ssd = [reference.MODEL, folder, "--weights", weights]
    # The commands come first: on Linux a child's peak memory starts from what its parent holds.
    inject = ["inject", *on_ssd, *layer_options(reference.VGG_LAYERS), "--sampling", "layer"]
    cases = {
        "inject, CLI": (TRIALS, *command(*inject, "--trials", TRIALS, "--images", IMAGES, "--out", runs / "inject")),
        "inject with default options, CLI": (3000, *command("inject", *on_ssd, "--out", runs / "default")),
    }
    if harden:
        options = ["--method=amhr", "--alpha=0.5", "--site=feature", "--bits=exponent", "--sampling=layer"]
        options += ["--trials=10000"]
        measured = command("harden", *on_ssd, *layer_options(reference.VGG16_LAYERS), *options, "--out", runs / "ssd")
        cases["harden, CLI, against the paper's injections"] = (PAPERS_INJECTIONS, *measured)

    detector, data = reference.load()
    start = time.perf_counter()
    result = amhr.inject(detector, data, layers=reference.VGG_LAYERS, sampling="layer", trials=TRIALS, images=IMAGES)
    cases["inject, API"] = (TRIALS, time.perf_counter() - start, None)
    baseline = seconds_per_trial(detector, data, result.trials, pytorchfi_trials)

    print(f"PyTorchFI: {1000 * baseline:.0f} ms a trial")
    for name, (trials, seconds, peak) in cases.items():
        memory = f", peak {peak / 1e9:.2f} GB" if peak else ""
        each = seconds / trials
        print(f"{name}: {seconds:.0f} s, {1000 * each:.2f} ms a trial, {baseline / each:.0f}×{memory}")


def layer_options(patterns: list[str]) -> list[str]:
    return [f"--layers={pattern}" for pattern in patterns]


def command(*arguments: object) -> tuple[float, int]:
    """Run `amhr`, and return its wall-clock seconds and peak resident bytes."""
    start = time.perf_counter()
    process = subprocess.Popen([Path(sys.executable).with_name("amhr"), *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"amhr {arguments[0]} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    typer.run(main)
