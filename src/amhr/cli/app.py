"""The `amhr` command. Each subcommand is a thin call into the Python API."""

import sys
from pathlib import Path

import typer

import amhr
from amhr.cli import options as o
from amhr.cli import render
from amhr.cli.progress import progress_bars
from amhr.metrics.criteria import DEFAULT_CRITERIA, Criteria
from amhr.studies.settings import HARDEN_TRIALS, INJECT_TRIALS, Under

RUNS = Under(Path("runs"))

app = typer.Typer(
    help="Measure what bit flips do to an object detector, harden it, and verify the result.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(seed: o.Seed = 0, out: o.Out = None, json: o.Json = False) -> None:
    """Harden the built-in detector on synthetic scenes, offline, in about a minute."""
    with progress_bars() as progress:
        result = amhr.demo(seed=seed, out=out or RUNS, progress=progress)
    render.json(result.summary) if json else render.hardening(result)


@app.command()
def inspect(
    model: o.Model, weights: o.Weights = None, base: o.Base = None, layers: o.Layers = None, json: o.Json = False
) -> None:
    """List the layers with their kernels, FLOPs and exposed bits, and how the fast engine runs them."""
    result = amhr.inspect(amhr.load_detector(model, weights=weights, base=base), layers=layers or ())
    render.json(result) if json else render.inspection(result)


@app.command("eval")
def evaluate(
    model: o.Model,
    data: o.Data,
    weights: o.Weights = None,
    base: o.Base = None,
    split: o.Split = "test",
    images: o.Images = None,
    dtype: o.Dtype = "float32",
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Measure fault-free mAP50."""
    dataset, detector = amhr.load_dataset(data), amhr.load_detector(model, weights=weights, base=base)
    with progress_bars() as progress:
        result = amhr.evaluate(detector, dataset, split=split, images=images, out=out or RUNS, progress=progress)
    render.json(result.summary) if json else render.evaluation(result)


@app.command()
def inject(
    model: o.Model,
    data: o.Data,
    weights: o.Weights = None,
    base: o.Base = None,
    split: o.Split = "test",
    images: o.Images = None,
    dtype: o.Dtype = "float32",
    trials: o.Trials = INJECT_TRIALS,
    site: o.Site = "feature",
    bits: o.Bits = "all",
    sampling: o.Sampling = "element",
    layers: o.Layers = None,
    engine: o.Engine = "fast",
    seed: o.Seed = 0,
    threshold: o.Threshold = DEFAULT_CRITERIA.threshold,
    band: o.Band = DEFAULT_CRITERIA.band,
    iou: o.Iou = DEFAULT_CRITERIA.iou,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Flip one bit a trial, and measure how often the detections change."""
    dataset, detector = amhr.load_dataset(data), amhr.load_detector(model, weights=weights, base=base)
    with progress_bars() as progress:
        result = amhr.inject(
            detector,
            dataset,
            trials=trials,
            site=site,
            bits=bits,
            sampling=sampling,
            layers=layers or (),
            split=split,
            images=images,
            criteria=Criteria.checked(threshold=threshold, band=band, iou=iou),
            engine=engine,
            seed=seed,
            out=out or RUNS,
            progress=progress,
        )
    render.json(result.summary) if json else render.injection(result)


@app.command()
def harden(
    model: o.Model,
    data: o.Data,
    weights: o.Weights = None,
    split: o.Split = "test",
    images: o.Images = None,
    dtype: o.Dtype = "float32",
    method: o.Method = None,
    alpha: o.Alpha = None,
    plan: o.Plan = None,
    ratios: o.Ratios = None,
    search_trials: o.SearchTrials = None,
    episodes: o.Episodes = None,
    reward: o.Reward = "sdc",
    ranking: o.Ranking = "weight-sum",
    trials: o.Trials = HARDEN_TRIALS,
    site: o.Site = "feature",
    bits: o.Bits = "all",
    sampling: o.Sampling = "element",
    layers: o.Layers = None,
    engine: o.Engine = "fast",
    seed: o.Seed = 0,
    threshold: o.Threshold = DEFAULT_CRITERIA.threshold,
    band: o.Band = DEFAULT_CRITERIA.band,
    iou: o.Iou = DEFAULT_CRITERIA.iou,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Search on training images, build the hardened model, and verify it on test images and fresh faults."""
    if split != "test":
        raise amhr.InputError("harden verifies on the test split, which its search never sees. Leave out --split.")
    dataset, detector = amhr.load_dataset(data), amhr.load_detector(model, weights=weights)
    with progress_bars() as progress:
        result = amhr.harden(
            detector,
            dataset,
            method=method,
            alpha=alpha,
            plan=plan,
            ratios=None if ratios is None else _numbers(ratios),
            search_trials=search_trials,
            episodes=episodes,
            trials=trials,
            site=site,
            bits=bits,
            sampling=sampling,
            layers=layers or (),
            images=images,
            criteria=Criteria.checked(threshold=threshold, band=band, iou=iou),
            engine=engine,
            seed=seed,
            out=out or RUNS,
            progress=progress,
        )
    render.json(result.summary) if json else render.hardening(result)


def _numbers(text: str) -> list[float]:
    try:
        return [float(each) for each in text.replace(",", " ").split()]
    except ValueError:
        raise amhr.InputError(f"--ratios takes numbers such as 0.9,0.5,0.1, and got {text!r}.") from None


def main() -> None:
    try:
        app()
    except amhr.InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error}. Work that was stored is kept: put this right and run the same command again.")


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
