"""Check and time the exported reference detectors: `python -m benchmarks.export COMMAND`.

A HARDENED argument is the hardened.safetensors of a run, such as those that `benchmarks.hardening` stores.
"""

import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MethodType
from unittest.mock import patch

import numpy as np
import torch
import typer

import amhr
from amhr.data.boxes import Detections
from amhr.deploy import building
from amhr.deploy.runtimes import OnnxRuntime
from amhr.engine.exposure import Exposure
from amhr.engine.survey import survey
from amhr.metrics.precision import map50
from amhr.metrics.verdict import judge
from amhr.protect.apply import apply_plan
from amhr.protect.cost import measure_cost
from amhr.protect.guard import Guard, inside
from amhr.search.placement import without_needless_guards
from amhr.search.ranges import calibrate_guards
from benchmarks import reference

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def exported(detector, **options):
    """Return a function from an image to the outputs of the detector's export, in ONNX Runtime."""
    with TemporaryDirectory() as folder:
        file = amhr.export(detector, Path(folder, "model.onnx"), **{"runtime": "onnxruntime"} | options).file
        session = OnnxRuntime().session(Path(file).read_bytes())
    return lambda image: session.run(None, {"image": image[None].numpy()})


def ratios(runs: dict, image, rounds: int) -> dict[str, str]:
    """Time each against the first, in turns, so that a change in the machine's load hits all alike."""
    seconds = np.zeros((rounds + 1, len(runs)))
    for row in seconds:
        for number, run in enumerate(runs.values()):
            start = time.perf_counter()
            run(image)
            row[number] = time.perf_counter() - start
    quartiles = np.quantile(seconds[1:] / seconds[1:, :1], [0.5, 0.25, 0.75], axis=0).T
    times = np.median(seconds[1:], axis=0)
    return {
        name: "{:.0f} ms, {:.3f}× ({:.3f} to {:.3f})".format(1000 * each, *spread)
        for name, each, spread in zip(runs, times, quartiles, strict=True)
    }


def compare(detectors: dict, sessions: dict, image, rounds: int) -> None:
    eager = ratios({name: each.detect for name, each in detectors.items()}, image, rounds)
    for name, timing in ratios(sessions, image, rounds).items():
        print(f"{name}: ONNX Runtime {timing}; PyTorch {eager[name]}", flush=True)


@app.command()
def agreement(model: str, hardened: Path | None = None, dtype: str = "float32", step: int = 1) -> None:
    """Compare the export's detections with PyTorch's on every `step`th test image."""
    detector, data = reference.load(model)
    detector = amhr.load_detector(hardened, base=detector) if hardened else detector
    run, samples = exported(detector, dtype=dtype, runtime=()), data.test[::step]
    pairs = [(detector.detect(image), Detections(*run(image), True)) for image in (each.image() for each in samples)]
    verdicts = [judge(*pair, amhr.Criteria()) for pair in pairs]
    scores = [100 * map50(list(side), [each.objects for each in samples]) for side in zip(*pairs, strict=True)]
    print(
        f"{detector.name} in {dtype}: of {len(samples)} images, {sum(each.sdc for each in verdicts)} differ (SDC), "
        f"{sum(each.sdc01 for each in verdicts)} severely; mAP50 {scores[0]:.2f} in PyTorch, {scores[1]:.2f} exported"
    )


@app.command()
def latency(model: str, hardened: list[Path], rounds: int = 21) -> None:
    """Time hardened models against the plain one, and give what their FLOPs predict."""
    plain, data = reference.load(model)
    image = data.test[0].image()
    detectors = {"plain": plain} | {file.parent.name: amhr.load_detector(file, base=plain) for file in hardened}
    compare(detectors, {name: exported(each) for name, each in detectors.items()}, image, rounds)
    for name, each in list(detectors.items())[1:]:
        print(f"{name}: {measure_cost(plain, each, image, 0).flops_ratio:.3f}× FLOPs")


@app.command()
def guards(rounds: int = 15) -> None:
    """Time the placements and forms of guards in the SSD. The other forms are traced, and never audited."""
    plain, data = reference.load("ssd")
    image = data.train[0].image()
    exposure = Exposure(plain, survey(plain, image), (), ("feature",))
    both = calibrate_guards(exposure, [image])
    sparse = without_needless_guards(both, exposure, image)

    def select(guard, x, test=inside):
        return torch.where(test(x, guard.low, guard.high), x, guard.typical)

    cases = {
        "both sides, with a test for NaN": (
            both,
            partial(select, test=lambda x, a, b: ~((x < a) | (x > b) | x.isnan())),
        ),
        "both sides": (both, None),
        "between layers": (sparse, None),
        "between layers, upper bound alone": (sparse, partial(select, test=lambda x, _, high: x <= high)),
        "between layers, clamp by channel": (sparse, lambda guard, x: x.maximum(guard.low).minimum(guard.high)),
    }
    detectors, sessions = {"plain": plain}, {"plain": exported(plain)}
    for name, (plan, form) in cases.items():
        detectors[name] = detector = replace(plain, model=apply_plan(plain.model, plan))
        for guard in detector.model.modules():
            if form and isinstance(guard, Guard):
                guard.forward = MethodType(form, guard)
        with patch.object(building, "open_runtimes", lambda _: []):
            sessions[name] = exported(detector)
    compare(detectors, sessions, image, rounds)


@app.command()
def command(model: str, hardened: Path) -> None:
    """Time `amhr export`, with its audits, and `amhr scrub`, through the CLI and the API."""
    with TemporaryDirectory() as folder:
        out, (base, _) = Path(folder, "model.onnx"), reference.source(model)
        detector = amhr.load_detector(hardened, base=reference.load(model)[0])
        cli = [Path(sys.executable).with_name("amhr")]
        jobs = {
            "export, CLI": lambda: subprocess.run(
                [*cli, "export", hardened, "--out", out, *(["--base", base] if model != "ssd" else [])], check=True
            ),
            "export, API": lambda: amhr.export(detector, out),
            "scrub, CLI": lambda: subprocess.run([*cli, "scrub", out], check=True),
            "scrub, API": lambda: amhr.scrub(out),
        }
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            print(f"{name}: {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    app()
