"""R_sdc, for any plan, from one campaign on the unprotected model.

Under a single fault TMR is additive: a fault in a protected kernel is masked, and any other ends as it did before.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from amhr.campaign.tables import row_fault
from amhr.engine.layers import kernel_axis
from amhr.search.problem import Counts, Problem


@dataclass(frozen=True)
class SdcReward:
    """`masked_by[layer][k]` counts the SDC-0.1 events in that layer's k best-ranked kernels."""

    masked_by: Sequence[np.ndarray]
    trials: int

    @classmethod
    def of(cls, problem: Problem, trials: pa.Table) -> Self:
        paths = {layer.path for layer in problem.layers}
        events = Counter(
            (fault.place.layer, fault.index[axis])
            for fault in map(row_fault, trials.filter(trials["sdc01"]).to_pylist())
            if fault.place.layer in paths and (axis := kernel_axis(fault.place)) is not None
        )
        masked_by = [
            np.cumsum([0, *(events[layer.path, kernel] for kernel in layer.ranking)]) for layer in problem.layers
        ]
        return cls(masked_by, len(trials))

    @property
    def events(self) -> int:
        return int(sum(masked[-1] for masked in self.masked_by))

    def masked(self, counts: Counts) -> int:
        return int(sum(masked[count] for masked, count in zip(self.masked_by, counts, strict=True)))

    def __call__(self, counts: Counts) -> float:
        """Equation 3: minus the SDC-0.1 rate that is left, of the events that TMR could mask."""
        return (self.masked(counts) - self.events) / self.trials
