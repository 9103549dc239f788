"""A step computes one tensor of the graph: whole for the fault-free pass, and by window for trials."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from amhr.engine.fast.ops import run, shape_of
from amhr.engine.fast.rules import SlidingRule
from amhr.engine.fast.sliding import Convolution
from amhr.engine.fast.windows import Golden, Windows, all_trials, from_table, to_table

Changes = Mapping[Node, Windows]
Goldens = Mapping[Node, Golden]


@dataclass(frozen=True)
class Step(ABC):
    """Runs `nodes` on `inputs` and `constants`. Only the last node's value is kept."""

    nodes: list[Node]
    inputs: list[Node]
    constants: dict[Node, Any]

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    def compute(self, inputs: Mapping[Node, Tensor]) -> Tensor:
        return run(self.nodes, {**self.constants, **inputs})

    def load(self, changes: Changes) -> int:
        """Estimate how many numbers `advance` will hold at once."""
        return sum(windows.rows.numel() for windows in changes.values())

    @abstractmethod
    def advance(self, changes: Changes, goldens: Goldens) -> Windows:
        """Return the windows of the output, given those of the inputs that have any."""


@dataclass(frozen=True)
class SlidingStep(Step):
    rule: SlidingRule

    def compute(self, inputs: Mapping[Node, Tensor]) -> Tensor:
        if isinstance(self.rule, Convolution):
            inputs = {**inputs, **{node: self.rule.laid_out(inputs[node]) for node in self.inputs}}
        return super().compute(inputs)

    def advance(self, changes: Changes, goldens: Goldens) -> Windows:
        (source,) = self.inputs
        return self.rule(changes[source], goldens[source], goldens[self.output])


class PixelwiseStep(Step):
    """Stacks the changed pixels of all trials into one narrow map, and runs the graph's own ops on it."""

    def advance(self, changes: Changes, goldens: Goldens) -> Windows:
        if len(self.inputs) == 1:
            keys, tables = changes[self.inputs[0]].keys, {node: windows.rows for node, windows in changes.items()}
        else:
            keys = torch.cat([windows.keys for windows in changes.values()]).unique()
            tables = {node: goldens[node].rows(keys, changes.get(node)) for node in self.inputs}
        maps = {node: from_table(rows, (1, rows.shape[1], len(rows), 1)) for node, rows in tables.items()}
        return goldens[self.output].windows(keys, to_table(self.compute(maps)))


class DenseStep(Step):
    """Runs the op on whole tensors, a trial at a time, then finds what changed."""

    def compute(self, inputs: Mapping[Node, Tensor]) -> Tensor:
        # PyTorch picks a kernel by memory layout, and two kernels overflow differently: where one group norm gives
        # zeros, the other gives NaN.
        target = self.nodes[0].target
        if not (getattr(target, "is_view", False) or torch.Tag.pointwise in getattr(target, "tags", ())):
            inputs = {**inputs, **{node: _as_traced(node, inputs[node]) for node in self.inputs}}
        return super().compute(inputs)

    def load(self, changes: Changes) -> int:
        return len(all_trials(changes.values())) * shape_of(self.output).numel()

    def advance(self, changes: Changes, goldens: Goldens) -> Windows:
        output = goldens[self.output]
        unchanged = {node: goldens[node].value for node in self.inputs}
        parts = []
        for trial, windows in by_trial(changes).items():
            value = self.compute(unchanged | {node: goldens[node].whole(window) for node, window in windows.items()})
            parts.append(output.windows(trial * output.pixels + torch.arange(output.pixels), to_table(value)))
        return Windows.join(parts)


def _as_traced(node: Node, value: Tensor) -> Tensor:
    traced = node.meta["val"]
    return value if value.stride() == traced.stride() else torch.empty_like(traced, device=value.device).copy_(value)


def by_trial(changes: Changes) -> dict[int, dict[Node, Windows]]:
    trials: dict[int, dict[Node, Windows]] = {}
    for node, windows in changes.items():
        for trial, window in windows.each():
            trials.setdefault(trial, {})[node] = window
    return trials
