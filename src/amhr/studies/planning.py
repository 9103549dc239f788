"""Choose a plan by the user's method, from training images alone."""

import math
from dataclasses import replace

from amhr.campaign.folder import RunFolder, part
from amhr.data.dataset import Dataset
from amhr.data.text import read_text
from amhr.engine.exposure import Exposure
from amhr.errors import InputError
from amhr.faults.bits import is_integer
from amhr.progress import Progress
from amhr.protect.plan import Plan
from amhr.search import ddpg
from amhr.search.baselines import handcrafted, uniform
from amhr.search.optimal import optimal
from amhr.search.problem import Problem
from amhr.search.reward import SdcReward
from amhr.stored import Record
from amhr.studies.campaigns import Study
from amhr.studies.settings import HardenSettings

SEARCH_FILE = "trials-search.parquet"
SEARCH_STREAM = 1
MIN_TRIALS_PER_IMAGE = 150


class Search(Record):
    """Figures on the campaign that the plan was fitted to, so they flatter it.

    `masked` counts the SDC-0.1 events that each method's plan masks. `rewards` is the agent's, by episode.
    """

    trials: int
    images: int
    bits: str
    events: int
    masked: dict[str, int]
    rewards: list[float] | None


class Choice(Record):
    plan: Plan
    search: Search | None = None


def plan_without_search(problem: Problem, settings: HardenSettings, given: Plan | None) -> Plan | None:
    """Return the plan where it needs no campaign, and refuse one that breaks the budget."""
    if given is not None:
        plan = given
    elif settings.method == "uniform":
        plan = problem.plan(uniform(problem))
    elif settings.method == "handcrafted":
        plan = problem.plan(handcrafted(problem, settings.ratios))
    else:
        return None
    if (spent := problem.spent(problem.counts(plan))) > problem.budget:
        needed = math.ceil(spent / problem.flops * 1000) / 1000
        raise InputError(
            f"That protects more FLOPs than --alpha {problem.alpha} allows. Protect less, or give --alpha {needed}."
        )
    return plan


def search(
    exposure: Exposure, problem: Problem, data: Dataset, settings: HardenSettings, folder: RunFolder, progress: Progress
) -> Choice:
    """Run one campaign on the unprotected model and score every candidate from it. A stored choice is reused."""
    stored = part("choice.json")
    if folder.has(stored):
        return Choice.parse(read_text(folder.path / stored), folder.path / stored)
    assert settings.search_trials is not None
    # As in the paper, the search looks at the worst case: nearly every severe error comes from an exponent bit.
    worst = settings.bits == "all" and not is_integer(settings.dtype) and settings.adjacent == 1
    bits = "exponent" if worst else settings.bits
    sites = tuple(site for site in settings.site if site != "activation")  # no plan masks those
    own = settings.model_copy(update={"trials": settings.search_trials, "bits": bits, "site": sites})
    # Each image costs a fault-free pass, which only pays with enough trials on it.
    train = data.split("train", settings.images)
    order = replace(own.sampler, stream=SEARCH_STREAM).image_order(len(train))
    chosen = [train[image] for image in sorted(order[: math.ceil(own.trials / MIN_TRIALS_PER_IMAGE)])]
    study = Study("search", "Search campaign", replace(exposure, sites=sites), data, chosen, own, folder, progress)
    trials = study.draw(SEARCH_STREAM).table
    folder.write_table(SEARCH_FILE, trials)

    reward = SdcReward.of(problem, trials)
    if not reward.events:
        raise InputError(
            f"None of {len(trials):,} search trials on {bits} bits was a severe error that TMR could mask. "
            "Raise --search-trials, choose other --bits, or use --method uniform."
        )
    counts = {"uniform": uniform(problem), "handcrafted": handcrafted(problem), "optimal": optimal(problem, reward)}
    rewards = None
    if settings.episodes is not None:
        training = ddpg.train(problem, reward, settings.episodes, settings.seed, progress)
        counts["amhr"], rewards = training.counts, training.rewards
    masked = {method: reward.masked(each) for method, each in counts.items()}
    facts = Search(
        trials=len(trials), images=len(chosen), bits=bits, events=reward.events, masked=masked, rewards=rewards
    )
    choice = Choice(plan=problem.plan(counts[settings.method]), search=facts)
    folder.write(stored, choice.to_json())
    return choice
