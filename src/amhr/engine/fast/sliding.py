"""Window rules for ops that slide a kernel over a feature map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Size, Tensor
from torch.fx import Node

from amhr.engine.fast.ops import arguments, shape_of
from amhr.engine.fast.windows import Golden, Windows, to_table


class Tap(NamedTuple):
    """The changed input rows that one position of the kernel reads, and the output rows that they reach."""

    y: int
    x: int
    sources: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Geometry:
    """Each field is (height, width). `padding` is what lies before the first pixel."""

    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    before: Size
    after: Size

    @classmethod
    def of(cls, node: Node, kernel: Sequence[int]) -> "Geometry":
        named = arguments(node)
        kernel, dilation, padding = _pair(kernel), _pair(named.get("dilation", 1)), named["padding"]
        if isinstance(padding, str):
            padding = [
                (size - 1) * step // 2 * (padding == "same") for size, step in zip(kernel, dilation, strict=True)
            ]
        sizes = shape_of(named["input"])[2:], shape_of(node)[2:]
        return cls(kernel, _pair(named["stride"] or kernel), _pair(padding), dilation, *sizes)

    def reach(self, keys: Tensor) -> tuple[Tensor, list[Tap]]:
        """Return the keys of the output pixels that read these input pixels, and who reads whom."""
        trial, *position = _unpack(keys, self.before)
        (y, valid_y), (x, valid_x) = (self._readers(axis, at) for axis, at in enumerate(position))
        valid = (valid_y[:, None] & valid_x).flatten(0, 1)
        reached = ((trial * self.after[0] + y[:, None]) * self.after[1] + x).flatten(0, 1)
        output_keys, targets = reached[valid].unique(return_inverse=True)
        sizes = valid.sum(1).tolist()
        pairs = zip(valid.nonzero()[:, 1].split(sizes), targets.split(sizes), strict=True)
        return output_keys, [Tap(*divmod(number, self.kernel[1]), *pair) for number, pair in enumerate(pairs)]

    def read_by(self, keys: Tensor, tap: Tap) -> Tensor:
        """Return the input pixel that each of these output pixels reads through a tap, or -1 in the padding."""
        _, *position = _unpack(keys, self.after)
        y, x = (
            position[axis] * self.stride[axis] - self.padding[axis] + tap[axis] * self.dilation[axis] for axis in (0, 1)
        )
        return torch.where(
            (y >= 0) & (y < self.before[0]) & (x >= 0) & (x < self.before[1]), y * self.before[1] + x, -1
        )

    def _readers(self, axis: int, position: Tensor) -> tuple[Tensor, Tensor]:
        """Return [kernel, N]: the output coordinate that reads each input coordinate, and whether there is one."""
        offset = position + self.padding[axis] - self.dilation[axis] * torch.arange(self.kernel[axis])[:, None]
        reader = offset // self.stride[axis]
        return reader, (reader * self.stride[axis] == offset) & (reader >= 0) & (reader < self.after[axis])


def _pair(value: int | Sequence[int]) -> list[int]:
    return [value, value] if isinstance(value, int) else [value[0], value[-1]]


def _unpack(keys: Tensor, size: Size) -> tuple[Tensor, Tensor, Tensor]:
    return keys // (size[0] * size[1]), keys // size[1] % size[0], keys % size[1]


class Convolution:
    """Adds the convolution of the change to the fault-free output.

    The work is then one matrix product a tap over the changed *input* pixels, for all trials at once. Those are fewer
    than the output pixels that they reach: nine times fewer for a fresh flip under a 3×3 kernel.

    A map that has changed everywhere is convolved afresh. That is faster, and a map that a fault has wiped out then
    gives exact zeros, not rounding errors for a group norm to magnify.
    """

    def __init__(self, node: Node, constants: Mapping[Node, Any]) -> None:
        named = arguments(node)
        self.weight_node, self.groups = named["weight"], named["groups"]
        self.weight = constants[self.weight_node].contiguous(memory_format=torch.channels_last)
        self._bias = constants.get(named["bias"])
        self._options = {key: named[key] for key in ("stride", "padding", "dilation")}
        self.geometry = Geometry.of(node, self.weight.shape[2:])

    def __call__(self, changed: Windows, source: Golden, output: Golden) -> Windows:
        whole, partial = changed.split_whole()
        rules = (self._afresh, whole), (self._by_change, partial)
        return Windows.join([rule(windows, source, output) for rule, windows in rules if windows])

    def _afresh(self, changed: Windows, source: Golden, output: Golden) -> Windows:
        maps = changed.rows.view(-1, *source.shape[2:], source.shape[1]).permute(0, 3, 1, 2)
        result = torch.conv2d(self.laid_out(maps), self.weight, self._bias, groups=self.groups, **self._options)
        keys = changed.trials[:, None] * output.pixels + torch.arange(output.pixels)
        return output.windows(keys.flatten(), result.permute(0, 2, 3, 1).flatten(0, 2).contiguous())

    def _by_change(self, changed: Windows, source: Golden, output: Golden) -> Windows:
        keys, taps = self.geometry.reach(changed.keys)
        change = changed.rows - source.rows(changed.keys)
        rows = output.rows(keys)
        for tap in taps:
            if len(tap.sources):
                read = change if len(tap.sources) == len(change) else change.index_select(0, tap.sources)
                rows.index_add_(0, tap.targets, self._product(read, self.weight[:, :, tap.y, tap.x]))
        return output.windows(keys, rows)

    def convolve(self, maps: Tensor, weight: Tensor) -> Tensor:
        """Apply other weights to other whole maps, with this op's geometry and no bias."""
        return torch.conv2d(self.laid_out(maps), weight, **self._options)

    def laid_out(self, maps: Tensor) -> Tensor:
        # PyTorch 2.14's strided CPU convolution reads stray memory if one channel, stored last, gives a single column.
        if maps.shape[1] == 1 and self.geometry.after[1] == 1:
            return maps.flatten().view(maps.shape)
        return maps.contiguous(memory_format=torch.channels_last)

    def _product(self, rows: Tensor, weight: Tensor) -> Tensor:
        if self.groups == 1:
            return rows @ weight.T
        rows, weight = rows.unflatten(1, (self.groups, -1)), weight.unflatten(0, (self.groups, -1))
        if weight.shape[2] == 1:
            return (rows * weight[:, :, 0]).flatten(1)
        return torch.einsum("ngi,goi->ngo", rows, weight).flatten(1)


class AveragePool:
    """Adds the average of the change to the fault-free output."""

    def __init__(self, node: Node, _constants: Mapping[Node, Any]) -> None:
        named = arguments(node)
        self.geometry = Geometry.of(node, named["kernel_size"])
        # The divisor varies along the border with the op's options, so the op itself is asked for it.
        on_ones = {key: value for key, value in named.items() if key != "input"}
        ones, pool = torch.ones(1, 1, *self.geometry.before), torch.ops.aten.avg_pool2d
        self.share = to_table(pool(ones, **on_ones) / pool(ones, **on_ones | {"divisor_override": 1}))

    def __call__(self, changed: Windows, source: Golden, output: Golden) -> Windows:
        keys, taps = self.geometry.reach(changed.keys)
        change = changed.rows - source.rows(changed.keys)
        total = change.new_zeros(len(keys), change.shape[1])
        for tap in taps:
            total.index_add_(0, tap.targets, change.index_select(0, tap.sources))
        return output.windows(keys, output.rows(keys) + total * self.share[keys % output.pixels])


class MaxPool:
    """Takes the maximum again wherever the kernel covers a changed pixel."""

    def __init__(self, node: Node, _constants: Mapping[Node, Any]) -> None:
        self.geometry = Geometry.of(node, arguments(node)["kernel_size"])

    def __call__(self, changed: Windows, source: Golden, output: Golden) -> Windows:
        keys, taps = self.geometry.reach(changed.keys)
        rows = changed.rows.new_full((len(keys), changed.rows.shape[1]), -torch.inf)
        for tap in taps:
            pixels = self.geometry.read_by(keys, tap)
            read = source.rows(pixels).index_fill_(0, (pixels < 0).nonzero()[:, 0], -torch.inf)
            read.index_copy_(0, tap.targets, changed.rows.index_select(0, tap.sources))
            torch.maximum(rows, read, out=rows)
        return output.windows(keys, rows)
