import itertools
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest, truncnorm
from torch import nn

from amhr import InputError
from amhr.engine.layers import Layer
from amhr.engine.survey import survey
from amhr.progress import silent
from amhr.search import ddpg
from amhr.search.baselines import handcrafted, uniform
from amhr.search.environment import Episode
from amhr.search.optimal import Knapsack
from amhr.search.problem import Candidate, Problem
from amhr.search.ranking import weight_sums
from amhr.search.reward import SdcReward


def problem(alpha, *layers):
    """Each layer is (kernels, FLOPs a kernel)."""
    candidates = [Candidate(str(t), range(n), flops, 8, 16, 16, 1, 3, 256) for t, (n, flops) in enumerate(layers)]
    return Problem(candidates, alpha)


def optimal(task, reward):
    return Knapsack(task, reward).best()


def walk(task, actions):
    episode = Episode(task)
    taken = [episode.step(action) for action in actions]
    assert episode.done
    return taken, episode.counts


def test_actions_are_clipped_as_in_equation_two():
    task = problem(0.5, (100, 1), (100, 1), (100, 1), (100, 1))
    taken, counts = walk(task, [0.0, 1.0, 0.296, 1.0])
    assert counts == [1, 95, 29, 75]
    assert taken == [0.01, 0.95, 0.296, 0.75]
    assert walk(task, [1, 1, 1, 1])[1] == [95, 95, 9, 1]  # the last layer's a_min is held back


def test_the_state_has_the_papers_eleven_parts(detector):
    task = Problem.of(survey(detector, detector.blank_image()).matching(["backbone.*"]), 0.5)
    episode = Episode(task)
    episode.step(0.25)
    first, second = 2 * 16 * 27 * 128**2 / task.flops, 2 * 32 * 144 * 64**2 / task.flops
    size = (64 - 8) / (128 - 8)
    expected = [1 / 7, 16 / 80, 13 / 93, size, size, 0, 0, second, first / 4, 0.5 - first / 4, 0.25]
    assert episode.state().tolist() == pytest.approx(expected)


@given(
    st.lists(st.tuples(st.integers(1, 300), st.integers(1, 10**9), st.floats(0, 1)), min_size=1, max_size=6),
    st.floats(0, 1),
)
def test_no_method_exceeds_alpha(layers, alpha):
    task = problem(alpha, *(layer[:2] for layer in layers))
    reward = SdcReward([np.arange(layer.kernels + 1) // 7 for layer in task.layers], 1000)
    for counts in (
        walk(task, [each[2] for each in layers])[1],
        uniform(task),
        handcrafted(task),
        optimal(task, reward),
    ):
        assert task.spent(counts) / task.flops <= alpha
        assert all(0 <= count <= layer.kernels for count, layer in zip(counts, task.layers, strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_optimal_equals_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    task = problem(rng.uniform(0.05, 1), *((int(n), int(rng.integers(1, 10**8))) for n in (6, 110, 9)))
    reward = SdcReward([np.cumsum([0, *rng.poisson(rng.uniform(0, 3), layer.kernels)]) for layer in task.layers], 1000)
    allowed = set(itertools.product(range(6), range(1, 105), range(9)))
    counts = optimal(task, reward)
    assert tuple(counts) in allowed
    assert task.spent(counts) <= task.budget
    assert reward.masked(counts) == max(reward.masked(each) for each in allowed if task.spent(each) <= task.budget)


def test_without_limits_the_optimum_takes_whole_layers_and_the_curve_follows_it():
    task = replace(problem(0.5, (10, 1), (10, 1)), limited=False)
    knapsack = Knapsack(task, SdcReward.estimated(task, {"0": np.zeros(10), "1": np.full(10, 0.3)}))
    assert knapsack.best() == knapsack.cheapest_best(20) == [0, 10]
    curve = {point.alpha: point.risk_left for point in knapsack.curve()}
    assert [curve[alpha] for alpha in (0.01, 0.1, 0.3, 0.5, 1)] == pytest.approx([1, 0.8, 0.4, 0, 0])


def test_the_baselines():
    task = problem(0.29, (100, 5), (100, 5), (10, 50))
    assert uniform(task) == [29, 29, 2]
    assert handcrafted(task) == [46, 31, 1]
    assert handcrafted(task, [0.5, 0, 0.19]) == [50, 0, 1]
    with pytest.raises(InputError, match="Expected 3 ratios"):
        handcrafted(task, [0.5])


def test_the_reward_is_minus_the_rate_that_is_left():
    task = Problem([Candidate("a", [2, 0, 1], 1, 8, 4, 4, 1, 3, 16)], 0.5)
    faults = [
        ("feature", None, [2, 3, 3], True),
        ("weight", "weight", [2, 0, 1, 1], True),
        ("weight", "bias", [0], True),
        ("feature", None, [1, 3, 3], True),
        ("weight", "norm.weight", [2], True),  # a batch norm is not replicated
    ]
    rows = [dict(zip(("site", "parameter", "index", "sdc01"), each, strict=True)) for each in faults]
    same = {"layer": "a", "call": 0, "bit": 30, "replica": 0, "adjacent": 1}
    reward = SdcReward.of(
        task, pa.Table.from_pylist([row | same for row in rows]), {"a": Layer("a", nn.Conv2d(8, 3, 3))}
    )
    assert [reward([count]) for count in range(4)] == [-4 / 5, -2 / 5, -1 / 5, 0]


@torch.no_grad()
def test_weight_sum_folds_in_the_batch_norm(detector):
    linear, norm = nn.Linear(2, 3), nn.BatchNorm1d(3, eps=1e-12)
    linear.weight.copy_(torch.tensor([[1.0, -2], [2, 2], [-1, 0]]))
    assert weight_sums(Layer("a", linear)).tolist() == [3, 4, 1]
    norm.weight[2], norm.running_var[1] = -5, 4
    assert weight_sums(Layer("a", linear, norm=norm)).tolist() == [3, 2, 5]
    usages = survey(detector, detector.blank_image()).matching()
    assert (usages[1].layer.norm, usages[-1].layer.norm) == (detector.model.backbone.features[5], None)


def test_the_noise_is_a_truncated_normal():
    rng = np.random.default_rng(0)
    draws = [ddpg.truncated_normal(0.9, 0.5, rng) for _ in range(3000)]
    assert kstest(draws, truncnorm(-0.9 / 0.5, 0.1 / 0.5, 0.9, 0.5).cdf).pvalue > 0.01


@pytest.mark.parametrize("seed", [0, 1])
def test_the_agent_learns_to_save_its_budget_for_the_layers_that_matter(seed):
    """All the risk lies in layers 1, 3 and 5, and the budget covers just those."""
    task = problem(0.48, *[(100, 1)] * 6)
    reward = SdcReward([np.arange(101) * (t % 2) for t in range(6)], 10_000)
    assert optimal(task, reward) == [1, 95] * 3
    training = ddpg.train(task, reward, 800, seed, silent)
    assert training.counts == pytest.approx([1, 95] * 3, abs=3)
    # The policy itself has learned, which the best of 800 lucky draws would not show.
    assert np.mean(training.rewards[-50:]) > reward([1, 90] * 3) > max(training.rewards[: ddpg.WARM_UP])


def test_the_agent_finds_a_best_policy_that_lies_between_the_limits():
    best = np.array([70, 20, 50, 35])
    training = ddpg.train(problem(0.9, *[(100, 1)] * 4), lambda counts: -np.abs(counts - best).sum(), 600, 0, silent)
    assert training.counts == pytest.approx(best, abs=3)


def test_training_depends_on_its_seed_alone_and_leaves_the_callers_random_state():
    task, state = problem(0.5, (100, 1), (100, 1)), torch.get_rng_state()
    first, other = (ddpg.train(task, lambda counts: counts[1], 110, seed, silent) for seed in (0, 1))
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    with torch.no_grad():
        assert ddpg.train(task, lambda counts: counts[1], 110, 0, silent) == first != other
