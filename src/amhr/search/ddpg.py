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


@dataclass(frozen=True)
class Training:
    """The best episode's choice, and every episode's reward."""

    counts: Counts
    rewards: list[float]


def train(
    problem: Problem, reward: Callable[[Counts], float], episodes: int, seed: int, progress: Progress
) -> Training:
    rng = np.random.default_rng(seed)
    agent = Agent(seed)
    replay = torch.empty(0, 2 * STATE_SIZE + 3)  # rows of state, action, reward, next state, whether there is one
    rewards: list[float] = []
    choices: list[Counts] = []
    for number in range(episodes):
        episode, states, actions = Episode(problem), [], []
        while not episode.done:
            states.append(episode.state())
            if number < WARM_UP:
                action = rng.random()
            else:
                action = truncated_normal(agent.act(states[-1]), SIGMA * SIGMA_DECAY ** (number - WARM_UP), rng)
            actions.append(episode.step(action))
        rewards.append(reward(episode.counts))
        choices.append(episode.counts)

        replay = torch.cat([replay, _transitions(states, actions, rewards[-1])])[-REPLAY_EPISODES * len(states) :]
        if number >= WARM_UP:
            for _ in states:
                agent.update(replay[rng.integers(len(replay), size=BATCH)], float(np.std(rewards[:WARM_UP])) or 1.0)
        progress("Training the agent", number + 1, episodes)
    return Training(choices[int(np.argmax(rewards))], rewards)


def truncated_normal(mean: float, sigma: float, rng: np.random.Generator) -> float:
    """Draw from a normal distribution cut off at 0 and 1."""
    sigma = max(sigma, 1e-12)
    return float(np.clip(mean + sigma * ndtri(rng.uniform(ndtr(-mean / sigma), ndtr((1 - mean) / sigma))), 0, 1))


def _transitions(states: list[np.ndarray], actions: list[float], reward: float) -> Tensor:
    """Every transition carries the episode's final reward."""
    steps = len(states)
    columns = [states, actions, np.full(steps, reward), np.roll(states, -1, axis=0), np.arange(steps) < steps - 1]
    return torch.from_numpy(np.column_stack(columns)).float()


class Agent:
    def __init__(self, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.actor = nn.Sequential(*_perceptron(STATE_SIZE), nn.Sigmoid())
            self.critic = _perceptron(STATE_SIZE + 1)
        self.target_actor, self.target_critic = copy.deepcopy((self.actor, self.critic))
        self.actor_optimiser = torch.optim.Adam(self.actor.parameters(), ACTOR_RATE, fused=True)
        self.critic_optimiser = torch.optim.Adam(self.critic.parameters(), CRITIC_RATE, fused=True)
        self._learned = [*self.actor.parameters(), *self.critic.parameters()]
        self._targets = [*self.target_actor.parameters(), *self.target_critic.parameters()]
        self.baseline: Tensor | None = None

    @torch.no_grad()
    def act(self, state: np.ndarray) -> float:
        return self.actor(torch.from_numpy(state)).item()

    @torch.enable_grad()
    def update(self, batch: Tensor, reward_unit: float) -> None:
        state, action, reward, following, continues = batch.split([STATE_SIZE, 1, 1, STATE_SIZE, 1], 1)
        self.baseline = reward.mean() if self.baseline is None else self.baseline.lerp(reward.mean(), BASELINE_RATE)
        with torch.no_grad():
            future = self.target_critic(torch.cat([following, self.target_actor(following)], 1))
            target = (reward - self.baseline) / reward_unit + GAMMA * continues * future

        _descend(self.critic_optimiser, nn.functional.mse_loss(self.critic(torch.cat([state, action], 1)), target))
        _descend(self.actor_optimiser, -self.critic(torch.cat([state, self.actor(state)], 1)).mean())
        with torch.no_grad():
            for slow, learned in zip(self._targets, self._learned, strict=True):
                slow.lerp_(learned, TAU)


def _perceptron(inputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)
    )


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()
