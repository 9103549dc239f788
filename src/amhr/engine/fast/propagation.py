"""Carry the windows of many trials through a program together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from amhr.engine.fast.golden import GoldenPass
from amhr.engine.fast.steps import Changes, by_trial
from amhr.engine.fast.windows import Golden, Windows, all_trials
from amhr.engine.flips import Flip

WAVE_LIMIT = 1 << 20
"""Trials advance together until a step would take more numbers than this. That bounds memory and suits the cache."""

Reached = Iterator[tuple[int, list[Tensor]]]


def propagate(golden: GoldenPass, flips: Mapping[int, Flip]) -> Reached:
    """Yield the number and the trunk's outputs of each trial whose transient fault reaches them. Numbers ascend."""
    sites: dict[Node, dict[int, Flip]] = defaultdict(dict)
    for trial, flip in flips.items():
        sites[golden.program.capture.sites[flip.place]][trial] = flip
    seeds = {site: windows for site, each in sites.items() if (windows := _seed(golden.goldens[site], each))}
    return _advance(golden, 0, {}, seeds)


def _seed(golden: Golden, flips: Mapping[int, Flip]) -> Windows:
    pixels, columns = torch.tensor([golden.locate(flip.index) for flip in flips.values()]).T
    keys = torch.tensor(list(flips)) * golden.pixels + pixels
    rows = golden.rows(keys)
    after = np.array([flip.after(flip.before(golden.value)) for flip in flips.values()])
    rows[torch.arange(len(keys)), columns] = torch.from_numpy(after)
    return golden.windows(keys, rows)


def _advance(golden: GoldenPass, start: int, live: dict[Node, Windows], seeds: Changes) -> Reached:
    program = golden.program
    for position, step in enumerate(program.steps[start:], start):
        changes = {node: live[node] for node in step.inputs if node in live}
        if changes and step.load(changes) > WAVE_LIMIT and len(trials := all_trials(changes.values())) > 1:
            middle, end = trials[len(trials) // 2], all_trials([*live.values(), *seeds.values()])[-1] + 1
            for half in ((0, middle), (middle, end)):
                yield from _advance(golden, position, _of_trials(live, *half), _of_trials(seeds, *half))
            return
        parts = [step.advance(changes, golden.goldens)] if changes else []
        parts += [seeds[step.output]] if step.output in seeds else []
        if any(parts):
            live[step.output] = Windows.join(parts)
        live = {node: each for node, each in live.items() if program.last_use.get(node, 0) > position}
    for trial, windows in by_trial(live).items():
        yield trial, golden.finish({node: golden.goldens[node].whole(window) for node, window in windows.items()})


def _of_trials(changes: Changes, start: int, stop: int) -> dict[Node, Windows]:
    return {node: part for node, windows in changes.items() if (part := windows.of_trials(start, stop))}
