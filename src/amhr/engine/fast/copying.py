"""The window rule for ops that only copy pixels about: nearest upsampling, padding, cropping and mirroring."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node

from amhr.engine.fast.ops import call, shape_of
from amhr.engine.fast.windows import Golden, Windows


class Copy:
    """Learns where each pixel goes by running the op on a map of pixel numbers."""

    def __init__(self, node: Node, _constants: Mapping[Node, Any]) -> None:
        (source,) = node.all_input_nodes
        size = shape_of(source)[2:]
        numbers = torch.arange(size.numel(), dtype=torch.float32).view(1, 1, *size)
        origin, shifted = (call(node, {source: each}).flatten() for each in (numbers, numbers + 1))
        copies = (shifted - origin == 1).nonzero()[:, 0]  # constant padding copies no pixel
        origins, order = origin[copies].long().sort()
        self.targets = copies[order]
        self.counts = origins.bincount(minlength=size.numel())
        self.ends = self.counts.cumsum(0)

    def __call__(self, changed: Windows, source: Golden, output: Golden) -> Windows:
        pixels = changed.keys % source.pixels
        counts = self.counts[pixels]
        rows = torch.repeat_interleave(counts)
        targets = self.targets[(self.ends[pixels] - counts.cumsum(0))[rows] + torch.arange(len(rows))]
        keys, order = (changed.keys[rows] // source.pixels * output.pixels + targets).sort()
        return Windows(keys, changed.rows.index_select(0, rows[order]), output.pixels)
