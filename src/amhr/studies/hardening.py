"""The main job: choose a plan, build the hardened model, and verify it on held-out images and faults."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import nn

from amhr.data.dataset import Dataset
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.engine.exposure import Exposure
from amhr.engine.survey import survey
from amhr.errors import InputError
from amhr.faults.bits import Dtype
from amhr.faults.sampling import Sampling
from amhr.metrics.criteria import DEFAULT_CRITERIA, Criteria
from amhr.metrics.intervals import Reduction, Spread
from amhr.progress import Progress, silent
from amhr.protect.apply import apply_plan, check_plan
from amhr.protect.cost import Cost, measure_cost
from amhr.protect.model_file import encode_hardened
from amhr.protect.plan import Plan
from amhr.search.problem import Problem
from amhr.studies import gaps
from amhr.studies.automatic import choose_automatically, choose_guards
from amhr.studies.bench import expose
from amhr.studies.borrowing import borrowing
from amhr.studies.campaigns import TRIALS_FILE, Study
from amhr.studies.findings import Findings, Rates
from amhr.studies.guard_checks import GuardChecks, check_guards
from amhr.studies.job import Job, Run, Summary, digest
from amhr.studies.many_faults import map_under_faults
from amhr.studies.planning import check_budget, choose_tmr
from amhr.studies.scoring import why_unscorable
from amhr.studies.searching import SEARCH_FILE, Choice, Search, earlier_campaign, require_same_search
from amhr.studies.settings import HARDEN_TRIALS, EngineName, HardenSettings, Method, Out, Ranking, Reward, Sites
from amhr.studies.workshop import Workshop

PLAN_FILE = "plan.json"
MODEL_FILE = "hardened.safetensors"
BEFORE_FILE = "trials-before.parquet"


class Verification(Findings):
    sites: dict[str, Rates]
    under_faults: Spread | None


class HardenSummary(Summary):
    before: Verification
    after: Verification
    reduction: Reduction
    cost: Cost
    search: Search | None
    guards: GuardChecks | None
    unprotected: list[str]
    remarks: list[str]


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


@borrowing
def harden(
    detector: Detector | nn.Module,
    data: Dataset,
    *,
    method: Method | None = None,
    alpha: float | None = None,
    plan: Plan | str | Path | None = None,
    max_latency: float | None = None,
    ranking: Ranking | None = None,
    ratios: Sequence[float] | None = None,
    search_trials: int | None = None,
    search_from: str | Path | None = None,
    episodes: int | None = None,
    reward: Reward = "sdc",
    reward_images: int | None = None,
    exact_reward: bool = False,
    faults: int | None = None,
    repeats: int | None = None,
    trials: int = HARDEN_TRIALS,
    site: Sites | None = None,
    bits: str | int = "all",
    adjacent: int = 1,
    dtype: Dtype = "float32",
    sampling: Sampling = "element",
    layers: Sequence[str] = (),
    images: int | None = None,
    criteria: Criteria = DEFAULT_CRITERIA,
    engine: EngineName = "fast",
    seed: int = 0,
    out: Out = None,
    progress: Progress = silent,
) -> Hardening:
    """Harden with `method` (by default "auto") or a given `plan`. With `out`, the run is stored there and resumes."""
    arguments, inputs = dict(locals()), {}
    shared = None if search_from is None else earlier_campaign(search_from)
    if shared is not None and search_trials is not None:
        raise InputError("--search-from brings its own trials. Leave out --search-trials.")
    settings, detector = HardenSettings.resolved(arguments), as_detector(detector)
    if shared is not None:
        settings = settings.model_copy(update={"search_trials": len(shared)})
        inputs["search"] = digest(shared.select(["image", "layer", "index", "bit", "sdc01"]).to_pydict())
    given = None if plan is None else Plan.of(plan)
    inputs |= {"plan": digest(given.model_dump())} if given else {}
    test = data.split("test", settings.images)
    train = data.split("train", settings.images) if settings.reads_training else ()
    check_plan(detector.model, given or Plan(layers={}))
    for samples in (test, train)[: 1 + (settings.reward == "merr")] if settings.faults else ():
        if reason := why_unscorable(detector, data, samples):
            raise InputError(reason)

    job = Job("harden", detector, data, [*train, *test], settings, **inputs)
    job.require_held_out(train, test)
    if search_from is not None:
        require_same_search(search_from, shared, job, settings, [sample.name for sample in train])
    seen = survey(detector, test[0].image())
    problem = Problem.of(seen.matching(settings.layers), settings.alpha)
    check_budget(problem, settings, given)
    with job.open(out) as run:
        if not run.complete:
            if shared is not None:
                run.folder.write_table(SEARCH_FILE, shared)
            shop = Workshop(expose(detector, seen, data, settings, progress), data, settings, run.folder, progress)
            choice = Choice(plan=given) if given else shop.once("choice", Choice, lambda: _choose(shop, problem))
            _build_and_verify(run, shop, problem, choice)
        stored = Plan.read(run.folder.path / PLAN_FILE)
        return Hardening(run.summary(HardenSummary), apply_plan(detector.model, stored), stored, run.kept)


def _choose(shop: Workshop, problem: Problem) -> Choice:
    if shop.settings.method == "guard":
        return choose_guards(shop)
    return (choose_automatically if shop.settings.method == "auto" else choose_tmr)(shop, problem)


def _build_and_verify(run: Run, shop: Workshop, problem: Problem, choice: Choice) -> None:
    original, hardened, plan = shop.original, shop.expose(choice.plan), choice.plan
    before = _verify(shop, "original", original, BEFORE_FILE)
    shop.folder.write(PLAN_FILE, plan.to_json())
    shop.folder.write(MODEL_FILE, encode_hardened(original.detector, hardened.detector.model, plan))
    after = _verify(shop, "hardened", hardened, TRIALS_FILE)
    guards = check_guards(shop, hardened) if plan.has_guards else None
    spent = problem.spent(problem.counts(plan)) / max(problem.flops, 1)
    cost = measure_cost(original.detector, hardened.detector, shop.test[0].image(), spent)
    run.finish(
        HardenSummary,
        before=before,
        after=after,
        reduction=Reduction.between(before.sdc01, after.sdc01),
        cost=cost,
        search=choice.search,
        guards=guards,
        unprotected=gaps.unprotected(original, plan, shop.test[0].image()),
        remarks=[*choice.remarks, *gaps.remarks(after, guards, cost.latency_ratio, shop.settings.max_latency)],
    )


def _verify(shop: Workshop, name: str, exposure: Exposure, file: str) -> Verification:
    """The faults depend on the settings alone, so the original and the hardened model meet the same ones."""
    task = f"Verifying the {name} model"
    study = Study(name, task, exposure, shop.data, shop.test, shop.settings, shop.folder, shop.progress)
    trials = study.draw()
    findings = study.findings(trials, map_task=f"mAP of the {name} model")
    shop.folder.write_table(file, trials.table)
    scored = shop.settings.faults and findings.map50 is not None
    under_faults = map_under_faults(shop, exposure, shop.test, f"{name}-many") if scored else None
    return Verification(**dict(findings), sites=findings.breakdowns.site, under_faults=under_faults)
