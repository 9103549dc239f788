"""Choose a plan of TMR alone, by the paper's method or one of its yardsticks."""

import math
from dataclasses import replace

from amhr.errors import InputError
from amhr.protect.plan import Plan
from amhr.search import ddpg
from amhr.search.baselines import handcrafted, uniform
from amhr.search.optimal import Knapsack
from amhr.search.problem import Counts, Problem
from amhr.search.ranking import entropies, saliencies
from amhr.search.reward import SdcReward
from amhr.studies.bench import shown, spread
from amhr.studies.many_faults import ManyFaultReward
from amhr.studies.searching import RANKING_IMAGES, Choice, Search, measured_risk, search_campaign
from amhr.studies.settings import TMR_METHODS, HardenSettings
from amhr.studies.workshop import Workshop

CANDIDATES = 5


def check_budget(problem: Problem, settings: HardenSettings, given: Plan | None) -> None:
    """Refuse at once what the user asked for, if it cannot be done within α."""
    if settings.method in TMR_METHODS and not problem.layers:
        raise InputError(
            "TMR protects plain 2-D convolutions and linear layers, and none of the chosen layers is one. "
            "Add some to --layers, or use --method auto."
        )
    counts = problem.counts(given) if given else handcrafted(problem, settings.ratios) if settings.ratios else None
    if counts is not None and (spent := problem.spent(counts)) > problem.budget:
        needed = math.ceil(spent / problem.flops * 1000) / 1000
        raise InputError(
            f"That protects more FLOPs than --alpha {problem.alpha} allows. Protect less, or give --alpha {needed}."
        )


def choose_tmr(shop: Workshop, problem: Problem) -> Choice:
    settings = shop.settings
    if settings.ranking in ("hessian", "entropy"):
        images = shown(spread(shop.train, RANKING_IMAGES), "Ranking the kernels", shop.progress)
        problem = problem.ranked((saliencies if settings.ranking == "hessian" else entropies)(shop.original, images))
    if settings.search_trials is None:
        return Choice(plan=problem.plan(_baselines(problem, settings)[settings.method]))
    return _search(shop, problem)


def _baselines(problem: Problem, settings: HardenSettings) -> dict[str, Counts]:
    return {"uniform": uniform(problem), "handcrafted": handcrafted(problem, settings.ratios)}


def _search(shop: Workshop, problem: Problem) -> Choice:
    """Run one campaign on the unprotected model, and score every candidate from it."""
    settings, own = shop.settings, shop.settings.for_search()
    trials, risk = search_campaign(shop, shop.original, own), None
    if settings.ranking == "measured" or settings.reward == "merr":
        risk = measured_risk(shop, problem, trials, trials["sdc01"].to_numpy().astype(float))
        if settings.ranking == "measured":
            problem = replace(problem.ranked(risk), limited=settings.method != "optimal")
    counted = SdcReward.of(problem, trials, shop.original.layers)
    if not counted.events:
        raise InputError(
            f"None of {len(trials):,} search trials on {own.bits} bits was a severe error that TMR could mask. "
            "Raise --search-trials, choose other --bits, or use --method uniform, and give another --out."
        )
    reward = counted if risk is None else SdcReward.estimated(problem, risk)
    knapsack = Knapsack(problem, reward)
    counts = _baselines(problem, settings) | {"optimal": knapsack.best()}
    rewards, candidates = None, None
    if settings.episodes is not None:
        real = ManyFaultReward(shop, problem)
        training = ddpg.train(
            problem, real if settings.exact_reward else reward, settings.episodes, settings.seed, shop.progress
        )
        counts["amhr"], rewards = training.counts, training.rewards
        if settings.reward == "merr" and not settings.exact_reward:
            # Faults add up, so the expected number of unmasked severe ones only guides the agent.
            plans = training.candidates(CANDIDATES)
            candidates = [real(each) for each in plans]
            best = max(range(len(plans)), key=lambda n: (candidates[n], reward(plans[n])))
            counts["amhr"] = plans[best]
    facts = Search(
        trials=len(trials),
        images=len(trials["image"].unique()),
        bits=own.bits,
        events=counted.events,
        masked={method: counted.masked(each) for method, each in counts.items()},
        curve=knapsack.curve(),
        rewards=rewards,
        candidates=candidates,
    )
    return Choice(plan=problem.plan(counts[settings.method]), search=facts)
