"""The DDPG agent of sections 4.6 and 5.1. `docs/hardening.md` lists the details that the paper leaves open."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

from amhr.progress import Progress
from amhr.search.environment import STATE_SIZE, Episode
from amhr.search.problem import Counts, Problem

WARM_UP = 100
ACTOR_RATE = 1e-4
CRITIC_RATE = 1e-3
SIGMA = 0.5
SIGMA_DECAY = 0.99
BATCH = 64
GAMMA = 1.0
TAU = 0.01
HIDDEN = 300
REPLAY_EPISODES = 100
BASELINE_RATE = 0.5
INPUT_WEIGHT_SPREAD = 1.5
MARGIN = 0.002

# A transition: state, ceiling, action, next state, next ceiling, whether there is a next state, reward.
_COLUMNS = [STATE_SIZE, 1, 1, STATE_SIZE, 1, 1, 1]


@dataclass(frozen=True)
class Training:
    """Every episode's choice and reward."""

    choices: list[Counts]
    rewards: list[float]

    @property
    def counts(self) -> Counts:
        return self.choices[int(np.argmax(self.rewards))]

    def candidates(self, count: int) -> list[Counts]:
        """Return the best choice of each stage of the training. The best of all would be nearly one and the same."""
        stages = np.array_split(np.arange(len(self.rewards)), min(count, len(self.rewards)))
        return [self.choices[max(stage, key=self.rewards.__getitem__)] for stage in stages]


def train(
    problem: Problem, reward: Callable[[Counts], float], episodes: int, seed: int, progress: Progress
) -> Training:
    rng = np.random.default_rng(seed)
    agent = Agent(seed)
    replay = torch.empty(0, sum(_COLUMNS))
    rewards: list[float] = []
    choices: list[Counts] = []
    for number in range(episodes):
        episode, steps = Episode(problem), []
        while not episode.done:
            state, ceiling = episode.state(), episode.ceiling()
            if number < WARM_UP:
                action = rng.random()
            else:
                action = truncated_normal(agent.act(state) * ceiling, SIGMA * SIGMA_DECAY ** (number - WARM_UP), rng)
            steps.append([*state, ceiling, episode.step(action)])
        rewards.append(reward(episode.counts))
        choices.append(episode.counts)

        replay = torch.cat([replay, _transitions(np.array(steps), rewards[-1])])[-REPLAY_EPISODES * len(steps) :]
        if number >= WARM_UP:
            # SDC rates can differ by less than the critic's own jitter, so it learns them in units of their spread.
            unit = max(np.std(rewards[-REPLAY_EPISODES:]), 0.01 * np.ptp(rewards)) if np.ptp(rewards) else 1
            for _ in steps:
                agent.update(replay[torch.from_numpy(rng.integers(len(replay), size=BATCH))], float(unit))
        progress("Training the agent", number + 1, episodes)
    return Training(choices, rewards)


def truncated_normal(mean: float, sigma: float, rng: np.random.Generator) -> float:
    """Draw from a normal distribution cut off at 0 and 1."""
    sigma = max(sigma, 1e-12)
    return float(np.clip(mean + sigma * ndtri(rng.uniform(ndtr(-mean / sigma), ndtr((1 - mean) / sigma))), 0, 1))


def _transitions(steps: np.ndarray, reward: float) -> Tensor:
    """Every transition carries the episode's final reward."""
    continues = np.arange(len(steps)) < len(steps) - 1
    columns = [steps, np.roll(steps[:, :-1], -1, axis=0), continues, np.full(len(steps), reward)]
    return torch.from_numpy(np.column_stack(columns)).float()


class Agent:
    """The actor's sigmoid is a share of the ceiling, the largest ratio that the budget still allows a layer.

    An actor that asked for more would have all its exploration clipped away, and could not learn to leave budget for
    a later layer.
    """

    def __init__(self, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.actor = _perceptron(STATE_SIZE)
            self.critic = _perceptron(STATE_SIZE + 1)
        self.target_actor, self.target_critic = copy.deepcopy((self.actor, self.critic))
        self.actor_optimiser = torch.optim.Adam(self.actor.parameters(), ACTOR_RATE, fused=True)
        self.critic_optimiser = torch.optim.Adam(self.critic.parameters(), CRITIC_RATE, fused=True)
        self._learned = [*self.actor.parameters(), *self.critic.parameters()]
        self._targets = [*self.target_actor.parameters(), *self.target_critic.parameters()]
        self.baseline: Tensor | None = None

    @torch.no_grad()
    def act(self, state: np.ndarray) -> float:
        return self.actor(torch.from_numpy(state)).sigmoid().item()

    @torch.enable_grad()
    def update(self, batch: Tensor, reward_unit: float) -> None:
        state, ceiling, action, following, next_ceiling, continues, reward = batch.split(_COLUMNS, 1)
        self.baseline = reward.mean() if self.baseline is None else self.baseline.lerp(reward.mean(), BASELINE_RATE)
        with torch.no_grad():
            next_action = self.target_actor(following).sigmoid() * next_ceiling
            future = self.target_critic(torch.cat([following, next_action], 1))
            target = (reward - self.baseline) / reward_unit + GAMMA * continues * future
        _descend(self.critic_optimiser, nn.functional.mse_loss(self.critic(torch.cat([state, action], 1)), target))

        logit = self.actor(state)
        share = logit.detach().sigmoid().requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(torch.cat([state, share * ceiling], 1)).sum(), share)
        # The sigmoid's own derivative vanishes at both ends, so a saturated actor would never come back. The room left
        # to move in the slope's direction takes its place.
        room = torch.where(slope > 0, 1 - MARGIN - share, share - MARGIN).detach()
        _descend(self.actor_optimiser, -(logit * slope * room).mean())

        with torch.no_grad():
            for slow, learned in zip(self._targets, self._learned, strict=True):
                slow.lerp_(learned, TAU)


@torch.no_grad()
def _perceptron(inputs: int) -> nn.Sequential:
    # Neighbouring layers have nearly equal states. To tell them apart, each unit starts steep, with its kink at a
    # random point of the unit cube in which the states lie.
    first = nn.Linear(inputs, HIDDEN)
    first.weight.normal_(0, INPUT_WEIGHT_SPREAD)
    first.bias.copy_(-(first.weight * torch.rand_like(first.weight)).sum(1))
    return nn.Sequential(first, nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
