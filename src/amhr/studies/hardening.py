"""The main job: choose a plan, build the hardened model, and verify it on held-out images and faults."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import nn

from amhr.data.dataset import Dataset
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.engine.survey import survey
from amhr.faults.sampling import Sampling
from amhr.metrics.criteria import DEFAULT_CRITERIA, Criteria
from amhr.metrics.intervals import Reduction
from amhr.progress import Progress, silent
from amhr.protect.apply import apply_plan, check_plan, protectable
from amhr.protect.cost import Cost, measure_cost
from amhr.protect.hardened_file import encode_hardened
from amhr.protect.plan import Plan
from amhr.search.problem import Candidate, Problem
from amhr.studies.campaigns import TRIALS_FILE
from amhr.studies.job import Job, Summary, open_job
from amhr.studies.planning import Choice, Search, plan_without_search, search
from amhr.studies.settings import ALPHA, HARDEN_TRIALS, EngineName, HardenSettings, Method, Out, Site
from amhr.studies.verification import Verification, verify

PLAN_FILE = "plan.json"
MODEL_FILE = "hardened.safetensors"
BEFORE_FILE = "trials-before.parquet"


class HardenSummary(Summary):
    before: Verification
    after: Verification
    reduction: Reduction
    cost: Cost
    search: Search | None


@dataclass(frozen=True)
class Hardening:
    """`model` is called like the original, and shares no weight with it."""

    summary: HardenSummary = field(repr=False)
    model: nn.Module = field(repr=False)
    plan: Plan = field(repr=False)
    folder: Path | None

    @property
    def before(self) -> Verification:
        return self.summary.before

    @property
    def after(self) -> Verification:
        return self.summary.after

    @property
    def reduction(self) -> Reduction:
        return self.summary.reduction

    @property
    def cost(self) -> Cost:
        return self.summary.cost


def harden(
    detector: Detector | nn.Module,
    data: Dataset,
    *,
    method: Method | None = None,
    alpha: float | None = None,
    plan: Plan | str | Path | None = None,
    ratios: Sequence[float] | None = None,
    search_trials: int | None = None,
    episodes: int | None = None,
    trials: int = HARDEN_TRIALS,
    site: Site = "feature",
    bits: str | int = "all",
    sampling: Sampling = "element",
    layers: Sequence[str] = (),
    images: int | None = None,
    criteria: Criteria = DEFAULT_CRITERIA,
    engine: EngineName = "fast",
    seed: int = 0,
    out: Out = None,
    progress: Progress = silent,
) -> Hardening:
    """Harden with `method` (by default "amhr") or a given `plan`. With `out`, the run is stored there and resumes."""
    settings = HardenSettings.checked(
        method=method or ("amhr" if plan is None else "plan"),
        alpha=alpha if alpha is not None else ALPHA if plan is None else 1.0,
        ratios=ratios,
        search_trials=search_trials,
        episodes=episodes,
        trials=trials,
        site=site,
        bits=bits,
        sampling=sampling,
        layers=layers,
        images=images,
        criteria=criteria,
        engine=engine,
        seed=seed,
    ).resolved(has_plan=plan is not None)
    detector = as_detector(detector)
    given = Plan.read(plan) if isinstance(plan, str | Path) else plan
    test = data.split("test", settings.images)
    train = data.split("train", settings.images) if settings.search_trials else ()

    check_plan(detector.model, given or Plan(layers={}))
    usages = survey(detector, test[0].image(), settings.layers)
    for usage in usages:
        protectable(detector.model, usage.layer.path)
    problem = Problem([Candidate.of(usage) for usage in usages], settings.alpha)
    fixed = plan_without_search(problem, settings, given)

    with open_job("harden", detector, data, [*train, *test], settings, out, given) as job:
        if not job.complete:
            choice = Choice(plan=fixed) if fixed else search(detector, problem, train, settings, job.folder, progress)
            _build_and_verify(job, detector, data, problem, choice, settings, progress)
        stored = Plan.read(job.folder.path / PLAN_FILE)
        return Hardening(job.summary(HardenSummary), apply_plan(detector.model, stored), stored, job.kept)


def _build_and_verify(
    job: Job,
    detector: Detector,
    data: Dataset,
    problem: Problem,
    choice: Choice,
    settings: HardenSettings,
    progress: Progress,
) -> None:
    folder, paths = job.folder, [layer.path for layer in problem.layers]
    before, trials = verify("original", detector, paths, data, settings, folder, progress)
    folder.write_table(BEFORE_FILE, trials)

    hardened = replace(detector, model=apply_plan(detector.model, choice.plan), name=f"hardened {detector.name}")
    folder.write(PLAN_FILE, choice.plan.to_json())
    folder.write(MODEL_FILE, encode_hardened(detector, hardened.model, choice.plan))
    after, trials = verify("hardened", hardened, paths, data, settings, folder, progress)
    folder.write_table(TRIALS_FILE, trials)

    spent = problem.spent(problem.counts(choice.plan)) / problem.flops
    job.finish(
        HardenSummary,
        before=before,
        after=after,
        reduction=Reduction.between(before.sdc01, after.sdc01),
        cost=measure_cost(detector, hardened, data.test[0].image(), spent),
        search=choice.search,
    )
