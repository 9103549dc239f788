"""The `amhr` command. Each subcommand is a thin call into the Python API."""

import sys
from collections.abc import Callable
from inspect import signature
from typing import Any

import typer

import amhr
from amhr.cli import deployment, render, training
from amhr.cli import options as o
from amhr.cli.mission import print_mission
from amhr.cli.progress import progress_bars
from amhr.metrics.criteria import DEFAULT_CRITERIA, Criteria
from amhr.studies.flight import MISSION_TRIALS, TARGET
from amhr.studies.settings import HARDEN_TRIALS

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
        result = amhr.demo(seed=seed, out=out or o.RUNS, progress=progress)
    render.json(result.summary) if json else render.hardening(result)


@app.command()
def inspect(
    model: o.Model,
    weights: o.Weights = None,
    base: o.Base = None,
    dtype: o.Dtype = None,
    layers: o.Layers = None,
    json: o.Json = False,
) -> None:
    """List the layers with their kernels, FLOPs and exposed bits, and how the fast engine runs them."""
    detector = amhr.load_detector(model, weights=weights, base=base)
    result = amhr.inspect(detector, layers=layers or (), dtype=dtype or "float32")
    render.json(result) if json else render.inspection(result)


@app.command("eval")
def evaluate(
    model: o.Model,
    data: o.Data,
    weights: o.Weights = None,
    base: o.Base = None,
    image_dir: o.ImageDir = None,
    classes: o.Classes = None,
    tile: o.Tile = None,
    split: o.Split = None,
    images: o.Images = None,
    dtype: o.Dtype = None,
    faults: o.Faults = None,
    repeats: o.Repeats = None,
    site: o.Site = None,
    bits: o.Bits = "all",
    adjacent: o.Adjacent = 1,
    sampling: o.Sampling = "element",
    layers: o.Layers = None,
    engine: o.Engine = "fast",
    seed: o.Seed = 0,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Measure mAP50, fault-free or under many faults in each inference."""
    result = _run(amhr.evaluate, locals())
    render.json(result.summary) if json else render.evaluation(result)


@app.command()
def inject(
    model: o.Model,
    data: o.Data,
    weights: o.Weights = None,
    base: o.Base = None,
    image_dir: o.ImageDir = None,
    classes: o.Classes = None,
    tile: o.Tile = None,
    split: o.Split = None,
    images: o.Images = None,
    dtype: o.Dtype = None,
    trials: o.InjectTrials = None,
    precision: o.Precision = None,
    faults_from: o.FaultsFrom = None,
    site: o.Site = None,
    bits: o.Bits = "all",
    adjacent: o.Adjacent = 1,
    sampling: o.Sampling = "element",
    layers: o.Layers = None,
    engine: o.Engine = "fast",
    seed: o.Seed = 0,
    threshold: o.Threshold = DEFAULT_CRITERIA.threshold,
    band: o.Band = DEFAULT_CRITERIA.band,
    iou: o.Iou = DEFAULT_CRITERIA.iou,
    by: o.By = None,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Inject one fault a trial, and measure how often the detections change."""
    if unknown := set(by or ()) - set(render.BREAKDOWNS):
        raise amhr.InputError(f"--by takes {', '.join(render.BREAKDOWNS)}, and got {unknown.pop()!r}.")
    result = _run(amhr.inject, locals(), criteria=Criteria.among(locals()))
    render.json(result.summary) if json else render.injection(result, by or ())


@app.command()
def replay(
    run: o.Run,
    trial: o.Trial,
    model: o.MovedModel = None,
    weights: o.Weights = None,
    base: o.Base = None,
    data: o.MovedData = None,
    image_dir: o.ImageDir = None,
    classes: o.Classes = None,
    tile: o.Tile = None,
    original: o.Original = False,
    out: o.Picture = None,
    json: o.Json = False,
) -> None:
    """Run one recorded trial again, and draw its boxes before and after."""
    if model is None and (weights or base):
        raise amhr.InputError("--weights and --base belong to a model. Name it with --model.")
    detector = None if model is None else amhr.load_detector(model, weights=weights, base=base)
    opening: dict[str, Any] = {"data": data, "image_dir": image_dir, "classes": classes, "tile": tile}
    with progress_bars() as progress:
        result = amhr.replay(run, trial, detector=detector, **opening, original=original, out=out, progress=progress)
    render.json(result.summary) if json else render.replay(result.summary)


@app.command()
def harden(
    model: o.Model,
    data: o.Data,
    weights: o.Weights = None,
    image_dir: o.ImageDir = None,
    classes: o.Classes = None,
    tile: o.Tile = None,
    split: o.Split = None,
    images: o.Images = None,
    dtype: o.Dtype = None,
    method: o.Method = None,
    alpha: o.Alpha = None,
    max_latency: o.MaxLatency = None,
    plan: o.Plan = None,
    ratios: o.Ratios = None,
    search_trials: o.SearchTrials = None,
    search_from: o.SearchFrom = None,
    episodes: o.Episodes = None,
    reward: o.Reward = "sdc",
    reward_images: o.RewardImages = None,
    exact_reward: o.ExactReward = False,
    ranking: o.Ranking = None,
    trials: o.HardenTrials = HARDEN_TRIALS,
    faults: o.HardenFaults = None,
    repeats: o.Repeats = None,
    site: o.Site = None,
    bits: o.Bits = "all",
    adjacent: o.Adjacent = 1,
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
    if split not in (None, "test"):
        raise amhr.InputError("harden verifies on the test split, which its search never sees. Leave out --split.")
    result = _run(amhr.harden, locals(), criteria=Criteria.among(locals()), ratios=ratios and _numbers(ratios))
    render.json(result.summary) if json else render.hardening(result)


app.command()(deployment.export)
app.command()(deployment.scrub)


@app.command()
def mission(
    model: o.Model,
    data: o.Data,
    upset_rate: o.UpsetRate,
    inferences_per_day: o.InferencesPerDay,
    inference_time: o.InferenceTime,
    scrub_interval: o.ScrubInterval,
    target: o.Target = TARGET,
    hardened_time: o.HardenedTime = None,
    weights: o.Weights = None,
    base: o.Base = None,
    plan: o.MissionPlan = None,
    image_dir: o.ImageDir = None,
    classes: o.Classes = None,
    tile: o.Tile = None,
    split: o.Split = None,
    images: o.Images = None,
    dtype: o.Dtype = None,
    trials: o.MissionTrials = MISSION_TRIALS,
    trials_from: o.TrialsFrom = None,
    engine: o.Engine = "fast",
    seed: o.Seed = 0,
    threshold: o.Threshold = DEFAULT_CRITERIA.threshold,
    band: o.Band = DEFAULT_CRITERIA.band,
    iou: o.Iou = DEFAULT_CRITERIA.iou,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Forecast the errors a day at your upset rate, before and after hardening, and recommend a scrub interval."""
    result = _run(amhr.mission, locals(), criteria=Criteria.among(locals()))
    render.json(result.summary) if json else print_mission(result)


app.command()(training.train)


@app.command()
def fetch(name: o.DatasetName, out: o.DatasetFolder = None, url: o.Mirror = None) -> None:
    """Download a dataset, check it and unpack it. NWPU VHR-10 is for research only."""
    with progress_bars() as progress:
        folder = amhr.fetch(name, out=out, url=url, progress=progress)
    print(f"Stored in {folder}")


def _run[T](job: Callable[..., T], options: dict[str, Any], **converted: Any) -> T:
    """Open MODEL and DATA, and pass the job each option that was given and that it takes by the same name."""
    data = amhr.load_dataset(options["data"], **{key: options[key] for key in ("image_dir", "classes", "tile")})
    detector = amhr.load_detector(options["model"], weights=options["weights"], base=options.get("base"))
    names = signature(job).parameters.keys() - {"data"}
    given = {name: value for name, value in (options | converted).items() if name in names and value is not None}
    with progress_bars() as progress:
        return job(detector, data, **{"out": o.RUNS} | given, progress=progress)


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
