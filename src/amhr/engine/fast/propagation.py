"""Carry the windows of many trials through a program together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.fx import Node

from amhr.engine.base import Flip
from amhr.engine.fast.ops import call, run
from amhr.engine.fast.program import Program
from amhr.engine.fast.steps import Changes, by_trial
from amhr.engine.fast.windows import Golden, Windows, all_trials
from amhr.faults.float32 import flip

WAVE_LIMIT = 1 << 20
"""Trials advance together until a step would take more numbers than this. That bounds memory and suits the cache."""


class GoldenPass:
    """An image's fault-free pass, from which any trial's outputs can be derived."""

    def __init__(self, program: Program, image: Tensor) -> None:
        self.program = program
        self.goldens = {program.capture.image: Golden(image)}
        for step in program.steps:
            self.goldens[step.output] = Golden(step.compute({node: self.goldens[node].value for node in step.inputs}))
        self._values = program.capture.constants | {node: golden.value for node, golden in self.goldens.items()}
        run(program.epilogue, self._values)
        self.outputs: list[Tensor] = [self._values[node] for node in program.capture.outputs]

    def value_at(self, fault: Flip) -> Tensor:
        return self._values[self.program.capture.sites[fault.output]][fault.index]

    def propagate(self, flips: Sequence[Flip]) -> Iterator[tuple[int, list[Tensor]]]:
        """Yield the position in `flips` and the trunk's outputs for each trial whose fault reaches them."""
        trials: dict[Node, list[int]] = defaultdict(list)
        for trial, fault in enumerate(flips):
            trials[self.program.capture.sites[fault.output]].append(trial)
        seeds = {site: self._seed(site, numbers, [flips[n] for n in numbers]) for site, numbers in trials.items()}
        return self._advance(0, {}, _of_trials(seeds, 0, len(flips)))

    def _seed(self, site: Node, trials: list[int], flips: list[Flip]) -> Windows:
        golden = self.goldens[site]
        pixels, columns = torch.tensor([golden.locate(fault.index) for fault in flips]).T
        keys = torch.tensor(trials) * golden.pixels + pixels
        rows, hit = golden.rows(keys), (torch.arange(len(keys)), columns)
        rows[hit] = flip(rows[hit], torch.tensor([fault.bit for fault in flips]))
        return golden.windows(keys, rows)

    def _advance(self, start: int, live: dict[Node, Windows], seeds: Changes) -> Iterator[tuple[int, list[Tensor]]]:
        for position, step in enumerate(self.program.steps[start:], start):
            changes = {node: live[node] for node in step.inputs if node in live}
            if changes and step.load(changes) > WAVE_LIMIT and len(trials := all_trials(changes.values())) > 1:
                middle, end = trials[len(trials) // 2], all_trials([*live.values(), *seeds.values()])[-1] + 1
                for half in ((0, middle), (middle, end)):
                    yield from self._advance(position, _of_trials(live, *half), _of_trials(seeds, *half))
                return
            parts = [step.advance(changes, self.goldens)] if changes else []
            parts += [seeds[step.output]] if step.output in seeds else []
            if any(parts):
                live[step.output] = Windows.join(parts)
            live = {node: each for node, each in live.items() if self.program.last_use.get(node, 0) > position}
        for trial, windows in by_trial(live).items():
            yield trial, self._finish(windows)

    def _finish(self, windows: Changes) -> list[Tensor]:
        faulty = {node: self.goldens[node].whole(window) for node, window in windows.items()}
        values = self._values | faulty
        changed = set(faulty)
        for node in self.program.epilogue:
            if not changed.isdisjoint(node.all_input_nodes):
                values[node] = call(node, values)
                changed.add(node)
        return [values[node] for node in self.program.capture.outputs]


def _of_trials(changes: Changes, start: int, stop: int) -> dict[Node, Windows]:
    return {node: part for node, windows in changes.items() if (part := windows.of_trials(start, stop))}
