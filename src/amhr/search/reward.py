"""R_sdc, for any plan, from one campaign on the unprotected model.

Under a single fault TMR is additive: a fault in a protected kernel is masked, and any other ends as it did before.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from amhr.campaign.tables import row_fault
from amhr.engine.layers import Layer
from amhr.search.problem import Counts, Problem
from amhr.search.ranking import Scores

RISK_UNITS = 100_000
"""An estimate is counted in this many equal parts of the whole risk, so that it can be solved as events are."""


def maskable(trials: pa.Table, layers: Mapping[str, Layer]) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each trial that TMR in one of these layers would mask, and the kernel that it hit."""
    for row in (row for batch in trials.to_batches(1 << 16) for row in batch.to_pylist()):
        fault = row_fault(row)
        if (layer := layers.get(fault.place.layer)) and (axis := layer.kernel_axis(fault.place)) is not None:
            yield row, fault.index[axis]


@dataclass(frozen=True)
class SdcReward:
    """`masked_by[layer][k]` counts the SDC-0.1 events in that layer's k best-ranked kernels."""

    masked_by: Sequence[np.ndarray]
    trials: int

    @classmethod
    def of(cls, problem: Problem, trials: pa.Table, layers: Mapping[str, Layer]) -> Self:
        events = {layer.path: np.zeros(layer.kernels) for layer in problem.layers}
        for row, kernel in maskable(trials.filter(trials["sdc01"]), {path: layers[path] for path in events}):
            events[row["layer"]][kernel] += 1
        return cls(_accumulated(problem, events, 1), len(trials))

    @classmethod
    def estimated(cls, problem: Problem, risk: Scores) -> Self:
        whole = sum(risk[layer.path].sum() for layer in problem.layers)
        return cls(_accumulated(problem, risk, RISK_UNITS / whole if whole else 0), RISK_UNITS)

    @property
    def events(self) -> int:
        return int(sum(masked[-1] for masked in self.masked_by))

    def masked(self, counts: Counts) -> int:
        return int(sum(masked[count] for masked, count in zip(self.masked_by, counts, strict=True)))

    def __call__(self, counts: Counts) -> float:
        """Equation 3: minus the SDC-0.1 rate that is left, of the events that TMR could mask."""
        return (self.masked(counts) - self.events) / self.trials


def _accumulated(problem: Problem, scores: Scores, factor: float) -> list[np.ndarray]:
    ranked = (scores[layer.path][list(layer.ranking)] for layer in problem.layers)
    return [np.rint(factor * np.cumsum([0, *each])).astype(np.int64) for each in ranked]
