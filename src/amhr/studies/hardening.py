"""The main job: choose a plan, build the hardened model, and verify it on held-out images and faults."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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
from amhr.metrics.intervals import Reduction
from amhr.progress import Progress, silent
from amhr.protect.apply import apply_plan, check_plan
from amhr.protect.cost import Cost, measure_cost
from amhr.protect.hardened_file import encode_hardened
from amhr.protect.plan import Plan
from amhr.search.problem import Problem
from amhr.studies.bench import expose
from amhr.studies.borrowing import borrowing
from amhr.studies.campaigns import TRIALS_FILE, Study
from amhr.studies.findings import Findings, Rates
from amhr.studies.job import Job, Run, Summary, digest
from amhr.studies.planning import Choice, Search, plan_without_search, search
from amhr.studies.settings import ALPHA, HARDEN_TRIALS, EngineName, HardenSettings, Method, Out, Sites

PLAN_FILE = "plan.json"
MODEL_FILE = "hardened.safetensors"
BEFORE_FILE = "trials-before.parquet"


class Verification(Findings):
    sites: dict[str, Rates]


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


@borrowing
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
    site: Sites = "feature",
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
    """Harden with `method` (by default "amhr") or a given `plan`. With `out`, the run is stored there and resumes."""
    implied = {
        "method": method or ("amhr" if plan is None else "plan"),
        "alpha": alpha if alpha is not None else ALPHA if plan is None else 1.0,
        "split": "test",
    }
    settings = HardenSettings.among(locals() | implied).resolved(has_plan=plan is not None)
    detector = as_detector(detector)
    given = None if plan is None else Plan.of(plan)
    test = data.split("test", settings.images)
    train = data.split("train", settings.images) if settings.search_trials else ()
    check_plan(detector.model, given or Plan(layers={}))

    inputs = {"plan": digest(given.model_dump())} if given else {}
    job = Job("harden", detector, data, [*train, *test], settings, **inputs)
    seen = survey(detector, test[0].image())
    problem = Problem.of(seen.matching(settings.layers), settings.alpha)
    fixed = plan_without_search(problem, settings, given)
    with job.open(out) as run:
        if not run.complete:
            exposure = expose(detector, seen, data, settings, progress)
            choice = Choice(plan=fixed) if fixed else search(exposure, problem, data, settings, run.folder, progress)
            _build_and_verify(run, exposure, data, problem, choice, settings, progress)
        stored = Plan.read(run.folder.path / PLAN_FILE)
        return Hardening(run.summary(HardenSummary), apply_plan(detector.model, stored), stored, run.kept)


def _build_and_verify(
    run: Run,
    original: Exposure,
    data: Dataset,
    problem: Problem,
    choice: Choice,
    settings: HardenSettings,
    progress: Progress,
) -> None:
    folder, detector, samples = run.folder, original.detector, data.split("test", settings.images)

    def verify(name: str, exposure: Exposure, file: str) -> Verification:
        """The faults depend on the settings alone, so the original and the hardened model meet the same ones."""
        study = Study(name, f"Verifying the {name} model", exposure, data, samples, settings, folder, progress)
        trials = study.draw()
        findings = study.findings(trials, map_task=f"mAP of the {name} model")
        folder.write_table(file, trials.table)
        return Verification(**dict(findings), sites=findings.breakdowns.site)

    hardened = replace(detector, model=apply_plan(detector.model, choice.plan), name=f"hardened {detector.name}")
    seen = survey(hardened, samples[0].image())
    for path, usage in original.survey.usages.items():
        if len(seen.usages[path].outputs) != len(usage.outputs):
            raise InputError(
                f"A copy of {detector.name} does not call its own {path}, so TMR there would protect nothing. "
                "Let the model reach its layers as attributes, not through a stored function or a plain list."
            )
    before = verify("original", original, BEFORE_FILE)
    folder.write(PLAN_FILE, choice.plan.to_json())
    folder.write(MODEL_FILE, encode_hardened(detector, hardened.model, choice.plan))
    # Hardening unties tied weights, and a second name must not draw faults that the original never met.
    exposure = replace(expose(hardened, seen, data, settings, progress), spared=frozenset(original.repeats))
    after = verify("hardened", exposure, TRIALS_FILE)

    spent = problem.spent(problem.counts(choice.plan)) / problem.flops
    run.finish(
        HardenSummary,
        before=before,
        after=after,
        reduction=Reduction.between(before.sdc01, after.sdc01),
        cost=measure_cost(detector, hardened, samples[0].image(), spent),
        search=choice.search,
    )
