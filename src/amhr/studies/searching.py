"""The campaign that plans are scored from, on training images alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from amhr.campaign.folder import SUMMARY, read_table
from amhr.data.text import read_text
from amhr.engine.exposure import Exposure
from amhr.errors import InputError
from amhr.protect.plan import Plan
from amhr.search.optimal import Point
from amhr.search.problem import Problem
from amhr.search.ranking import Scores, sample_outputs
from amhr.search.risk import estimate_risk
from amhr.stored import Record
from amhr.studies.bench import shown, spread
from amhr.studies.campaigns import Study
from amhr.studies.job import IMAGES_FILE, AnySummary, Images, Job
from amhr.studies.settings import HardenSettings, InjectSettings
from amhr.studies.workshop import Workshop

SEARCH_FILE = "trials-search.parquet"
SEARCH_STREAM = 1
MIN_TRIALS_PER_IMAGE = 150
RANKING_IMAGES = 32

_SHARED = ("site", "bits", "adjacent", "dtype", "sampling", "layers", "criteria")


class Search(Record):
    """Figures on the campaign that the plan was fitted to, so they flatter it.

    `masked` counts the SDC-0.1 events that each method's plan masks. `rewards` is the agent's, by episode, and
    `candidates` the R_merr of each plan that was really run.
    """

    trials: int
    images: int
    bits: str
    events: int
    masked: dict[str, int]
    curve: list[Point]
    rewards: list[float] | None = None
    candidates: list[float] | None = None


class Choice(Record):
    """`remarks` say where a budget held the plan back."""

    plan: Plan
    search: Search | None = None
    remarks: tuple[str, ...] = ()


def search_campaign(shop: Workshop, exposure: Exposure, own: InjectSettings) -> pa.Table:
    """Run the search's trials and store them, unless the folder holds them already."""
    if not shop.folder.has(SEARCH_FILE):
        # Each image costs a fault-free pass, which only pays with enough trials on it.
        order = replace(own.sampler, stream=SEARCH_STREAM).image_order(len(shop.train))
        chosen = [shop.train[image] for image in sorted(order[: math.ceil(own.trials / MIN_TRIALS_PER_IMAGE)])]
        exposure = replace(exposure, sites=own.site)
        study = Study("search", "Search campaign", exposure, shop.data, chosen, own, shop.folder, shop.progress)
        shop.folder.write_table(SEARCH_FILE, study.draw(SEARCH_STREAM).table)
    return shop.folder.read_table(SEARCH_FILE)


def measured_risk(shop: Workshop, problem: Problem, trials: pa.Table, harm: np.ndarray) -> Scores:
    images = shown(spread(shop.train, RANKING_IMAGES), "Sampling the kernels", shop.progress)
    outputs = sample_outputs(shop.original, images)
    paths = [layer.path for layer in problem.layers]
    sampler = shop.settings.for_search().sampler
    risk = estimate_risk(
        shop.original, {path: outputs[path] for path in paths if path in outputs}, sampler, trials, harm
    )
    return {layer.path: risk.get(layer.path, np.zeros(layer.kernels)) for layer in problem.layers}


def earlier_campaign(run: str | Path) -> pa.Table:
    folder = Path(run).expanduser()
    if not all((folder / name).is_file() for name in (SUMMARY, SEARCH_FILE)):
        raise InputError(
            f"{folder} holds no finished search. Give --search-from the folder of a `harden` run with one."
        )
    return read_table(folder / SEARCH_FILE)


def require_same_search(
    run: str | Path, trials: pa.Table, job: Job, settings: HardenSettings, train: Sequence[str]
) -> None:
    """Refuse a campaign on another model or other faults, or on an image that this job does not train on."""
    folder, way_out = Path(run).expanduser(), "Leave out --search-from to run a new one."
    head = AnySummary.parse(read_text(folder / SUMMARY), folder / SUMMARY)
    if head.settings.get("method") == "auto" or head.fingerprints.get("model") != job.fingerprints["model"]:
        raise InputError(f"The search in {folder} ran on another model, or on a guarded one. {way_out}")
    ours = settings.model_dump(mode="json")
    for key in _SHARED:
        if head.settings.get(key) != ours[key]:
            raise InputError(f"The search in {folder} has {key} {head.settings.get(key)}, not {ours[key]}. {way_out}")
    theirs = Images.parse(read_text(folder / IMAGES_FILE), folder / IMAGES_FILE).images
    allowed = {name for name in train if job.images.images[name] == theirs.get(name)}
    if strays := sorted(set(trials["image"].unique().to_pylist()) - allowed):
        raise InputError(f"The search in {folder} used {strays[0]}, which is not a training image here. {way_out}")
