"""Expected errors a day at an upset rate, before and after hardening."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import nn

from amhr.campaign.folder import SUMMARY, read_table
from amhr.data.dataset import Dataset
from amhr.data.text import read_text
from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.engine.lifetimes import mean_occupancy, watch_lifetimes
from amhr.engine.survey import survey
from amhr.errors import InputError
from amhr.faults.bits import Dtype
from amhr.metrics.criteria import DEFAULT_CRITERIA, Criteria
from amhr.metrics.intervals import Reduction
from amhr.progress import Progress, silent
from amhr.protect.apply import apply_plan
from amhr.protect.original import is_hardened, original_of
from amhr.protect.plan import Plan
from amhr.studies.assumptions import assumptions, remarks
from amhr.studies.bench import expose, spread, unreached_weights
from amhr.studies.borrowing import borrowing
from amhr.studies.campaigns import TRIALS_FILE
from amhr.studies.flight import MISSION_TRIALS, TARGET, MissionSettings, Time
from amhr.studies.hardening import BEFORE_FILE, PLAN_FILE
from amhr.studies.job import AnySummary, Job, Run, Summary, digest
from amhr.studies.outlook import Forecast, Outlook
from amhr.studies.settings import EngineName, InjectSettings, Out, Split
from amhr.studies.vulnerability import Evidence, Irradiation, Memory

LIFETIME_IMAGES = 4

_UNIFORM_UPSETS = {"site": "all", "bits": "all", "adjacent": 1, "sampling": "element", "layers": ()}


class MissionSummary(Summary):
    """`after` and `reduction`, which is of the severe errors, are None without a hardened model."""

    before: Outlook
    after: Outlook | None
    reduction: Reduction | None
    assumptions: list[str]
    remarks: list[str]


@dataclass(frozen=True)
class Mission:
    summary: MissionSummary = field(repr=False)
    folder: Path | None

    @property
    def before(self) -> Outlook:
        return self.summary.before

    @property
    def after(self) -> Outlook | None:
        return self.summary.after


@borrowing
def mission(
    detector: Detector | nn.Module,
    data: Dataset,
    *,
    upset_rate: float,
    inferences_per_day: float,
    inference_time: Time,
    scrub_interval: Time,
    target: float = TARGET,
    hardened_time: Time | None = None,
    plan: Plan | str | Path | None = None,
    trials: int = MISSION_TRIALS,
    trials_from: str | Path | None = None,
    dtype: Dtype = "float32",
    split: Split = "test",
    images: int | None = None,
    criteria: Criteria = DEFAULT_CRITERIA,
    engine: EngineName = "fast",
    seed: int = 0,
    out: Out = None,
    progress: Progress = silent,
) -> Mission:
    """Forecast the errors at `upset_rate` flips for each bit and day, and the scrub interval for `target` severe a day.

    A hardened detector, or a plain one with a `plan`, gives both before and after. `trials_from` names a run that
    differs only in its rates, times or target, and whose trials are then not run again.
    """
    settings, detector = MissionSettings.among(locals() | _UNIFORM_UPSETS), as_detector(detector)
    given = None if plan is None else Plan.of(plan)
    models = before_and_after(detector, given)
    if settings.hardened_time and "hardened" not in models:
        raise InputError("--hardened-time needs a hardened model. Give one as MODEL or with --plan, or leave it out.")
    samples = data.split(settings.split, settings.images)
    job = Job("mission", detector, data, samples, settings, **({"plan": digest(given.model_dump())} if given else {}))
    earlier = None if trials_from is None else _same_trials(Path(trials_from).expanduser(), job, settings)
    with job.open(out) as run:
        if not run.complete:
            if given:
                run.folder.write(PLAN_FILE, given.to_json())
            _forecast(run, models, Irradiation(data, samples, settings, run.folder, progress), settings, earlier)
        return Mission(run.summary(MissionSummary), run.kept)


def before_and_after(detector: Detector, plan: Plan | None) -> dict[str, Detector]:
    """Return the `original` model and, if there is one, the `hardened`."""
    if is_hardened(detector.model):
        if plan is not None:
            raise InputError(f"{detector.name} is already hardened. Leave out --plan, or give the original as MODEL.")
        return {"original": replace(detector, model=original_of(detector.model)), "hardened": detector}
    if plan is None:
        return {"original": detector}
    return {"original": detector, "hardened": replace(detector, model=apply_plan(detector.model, plan))}


def _forecast(
    run: Run, models: dict[str, Detector], bench: Irradiation, settings: MissionSettings, earlier: Path | None
) -> None:
    surveys = {name: survey(model, bench.samples[0].image()) for name, model in models.items()}
    surveys["original"].matching()
    if "hardened" in surveys:
        surveys["original"].require_same_calls(surveys["hardened"], models["original"].name)
    lifetimes = [watch_lifetimes(models["original"], each.image()) for each in spread(bench.samples, LIFETIME_IMAGES)]
    outlooks, flops = {}, {}
    for (name, model), file in zip(models.items(), (BEFORE_FILE, TRIALS_FILE)[-len(models) :], strict=True):
        exposure = expose(model, surveys[name], bench.data, settings, bench.progress)
        occupancy = mean_occupancy(lifetimes, exposure.layers)
        files = file, file.replace("trials", "pools")
        if earlier is None:
            evidence, fallback = bench.run(name, exposure, occupancy)
        else:
            evidence = Evidence(*(read_table(earlier / each) for each in files))
            fallback = MissionSummary.parse(read_text(earlier / SUMMARY), earlier / SUMMARY).before.fallback
        for each, table in zip(files, (evidence.trials, evidence.pools), strict=True):
            run.folder.write_table(each, table)
        flops[name] = occupancy.flops
        measured = settings.hardened_time if name == "hardened" else None
        seconds = measured or settings.inference_time * (flops[name] / flops["original"])
        outlooks[name] = Forecast(settings, Memory.of(exposure, occupancy), evidence, seconds).outlook(fallback)
    before, after = outlooks["original"], outlooks.get("hardened")
    run.finish(
        MissionSummary,
        before=before,
        after=after,
        reduction=after and _reduction(before, after),
        assumptions=assumptions(settings, before, after, unreached_weights(models["original"], surveys["original"])),
        remarks=remarks(settings, outlooks),
    )


def _reduction(before: Outlook, after: Outlook) -> Reduction:
    was, now = before.total.severe_share, after.total.severe_share
    return Reduction(factor=was.value / now.value if now.value else None, low=was.low / now.high)


def _same_trials(folder: Path, job: Job, settings: MissionSettings) -> Path:
    """Return the folder, if its trials are the very ones that this job would run."""
    head = AnySummary.parse(read_text(folder / SUMMARY), folder / SUMMARY) if (folder / SUMMARY).is_file() else None
    if head is None or head.command != "mission":
        raise InputError(f"{folder} holds no finished mission. Give --trials-from the folder of one.")
    way_out = "Repeat that run's options but for the rates, times and target, or leave out --trials-from."
    for key in sorted(job.fingerprints | head.fingerprints):
        if job.fingerprints.get(key) != head.fingerprints.get(key):
            raise InputError(f"The trials in {folder} differ in their {key}. {way_out}")
    for key, value in settings.model_dump(mode="json", include=set(InjectSettings.model_fields)).items():
        if head.settings.get(key) != value:
            raise InputError(f"The run in {folder} has {key} {head.settings.get(key)}, not {value}. {way_out}")
    return folder
