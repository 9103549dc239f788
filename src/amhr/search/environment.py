"""The paper's decision process: one step a layer, under the budget."""

import numpy as np

from amhr.search.problem import A_MAX, Problem

STATE_SIZE = 11


class Episode:
    """One walk through the layers. Only kernels that are really protected, after rounding down, use up the budget."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.counts: list[int] = []
        self._used = 0
        self._last_action = 0.0
        self._least_flops = [layer.count(problem.a_min) * layer.kernel_flops for layer in problem.layers]
        static = np.array(
            [
                (t, layer.kernels, layer.channels, layer.height, layer.width, layer.stride, layer.size)
                for t, layer in enumerate(problem.layers)
            ]
        )
        self._static = (static - static.min(0)) / np.maximum(np.ptp(static, axis=0), 1)

    @property
    def done(self) -> bool:
        return len(self.counts) == len(self.problem.layers)

    def state(self) -> np.ndarray:
        """Return (t, n, c, h, w, stride, k, W_t, W_used, W_rest, a_{t-1}), each within [0, 1]."""
        t, problem = len(self.counts), self.problem
        flops = np.array([problem.layers[t].flops, self._used, problem.budget - self._used]) / problem.flops
        return np.array([*self._static[t], *flops, self._last_action], dtype=np.float32)

    def ceiling(self) -> float:
        """Return the largest ratio that this layer may take."""
        return min(A_MAX, self._allowed() / self.problem.layers[len(self.counts)].flops)

    def step(self, action: float) -> float:
        """Clip the action to [a_min, a_max] and then to the budget (equation 2), take it, and return it."""
        layer, action = self.problem.layers[len(self.counts)], min(max(action, self.problem.a_min), A_MAX)
        count = min(layer.count(action), self._allowed() // layer.kernel_flops)
        self._last_action = min(action, self.ceiling())
        self._used += count * layer.kernel_flops
        self.counts.append(count)
        return self._last_action

    def _allowed(self) -> int:
        """W_allow: what is left once every later layer has its a_min."""
        return self.problem.budget - self._used - sum(self._least_flops[len(self.counts) + 1 :])
