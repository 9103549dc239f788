"""A window is the set of pixels that a fault has changed in a tensor. One value holds the windows of many trials.

Every tensor is seen as a table. A feature map [1, C, H, W] has a row of C channels for each pixel, and any other
tensor is a single row.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

ROUNDING = 2e-6
"""A change below this share of its channel's largest fault-free magnitude is float32 rounding, and is dropped."""


def is_map(shape: Sequence[int]) -> bool:
    return len(shape) == 4 and shape[0] == 1


def to_table(value: Tensor) -> Tensor:
    return (value[0].permute(1, 2, 0).flatten(0, 1) if is_map(value.shape) else value.reshape(1, -1)).contiguous()


def from_table(table: Tensor, shape: Sequence[int]) -> Tensor:
    return table.view(1, shape[2], shape[3], shape[1]).permute(0, 3, 1, 2) if is_map(shape) else table.view(shape)


@dataclass(frozen=True)
class Windows:
    """`rows` [N, C] are faulty values. `keys` [N] ascend, and each is trial × `pixels` + pixel."""

    keys: Tensor
    rows: Tensor
    pixels: int

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def trials(self) -> Tensor:
        return (self.keys // self.pixels).unique_consecutive()

    def of_trials(self, start: int, stop: int) -> "Windows":
        first, last = torch.searchsorted(self.keys, torch.tensor([start, stop]) * self.pixels).tolist()
        return Windows(self.keys[first:last], self.rows[first:last], self.pixels)

    def split_whole(self) -> tuple["Windows | None", "Windows | None"]:
        """Return the windows that cover every pixel, and the others."""
        _, sizes = (self.keys // self.pixels).unique_consecutive(return_counts=True)
        whole = sizes == self.pixels
        if whole.all() or not whole.any():
            return (self, None) if whole.any() else (None, self)
        rows = whole.repeat_interleave(sizes)
        return Windows(self.keys[rows], self.rows[rows], self.pixels), Windows(
            self.keys[~rows], self.rows[~rows], self.pixels
        )

    def each(self) -> Iterator[tuple[int, "Windows"]]:
        """Yield each trial's number and its own window."""
        trials, sizes = (each.tolist() for each in (self.keys // self.pixels).unique_consecutive(return_counts=True))
        for trial, keys, rows in zip(trials, self.keys.split(sizes), self.rows.split(sizes), strict=True):
            yield trial, Windows(keys, rows, self.pixels)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Combine the windows of different trials."""
        if len(parts) == 1:
            return parts[0]
        keys, order = torch.cat([part.keys for part in parts]).sort()
        return cls(keys, torch.cat([part.rows for part in parts]).index_select(0, order), parts[0].pixels)


def all_trials(windows: Iterable[Windows]) -> list[int]:
    return torch.cat([each.trials for each in windows]).unique().tolist()


class Golden:
    """A tensor's fault-free value. Nothing ever writes to it."""

    def __init__(self, value: Tensor) -> None:
        self.table = to_table(value)
        self.shape = value.shape
        self.pixels = len(self.table)
        self.value = from_table(self.table, self.shape)

    def locate(self, index: tuple[int, ...]) -> tuple[int, int]:
        """Return the row and column of an element in the table."""
        if is_map(self.shape):
            return index[2] * self.shape[3] + index[3], index[1]
        return 0, int(np.ravel_multi_index(index, self.shape))

    def rows(self, keys: Tensor, changes: Windows | None = None) -> Tensor:
        """Return a copy of the rows at `keys`. With `changes`, whose keys must be among them, the faulty rows."""
        rows = self.table.index_select(0, keys % self.pixels)
        return rows if changes is None else rows.index_copy_(0, torch.searchsorted(keys, changes.keys), changes.rows)

    def whole(self, window: Windows) -> Tensor:
        """Return the full tensor as one trial sees it."""
        return from_table(self.table.index_copy(0, window.keys % self.pixels, window.rows), self.shape)

    def windows(self, keys: Tensor, rows: Tensor) -> Windows:
        """Keep the rows that differ from the fault-free ones by more than rounding."""
        golden = self.rows(keys)
        if rows.is_floating_point():
            changed = ~(golden.sub_(rows).abs_().sub_(self._rounding).amax(1) <= 0)  # written so that NaN is a change
        else:
            changed = (golden != rows).any(1)
        if not changed.all():
            kept = changed.nonzero()[:, 0]
            keys, rows = keys[kept], rows.index_select(0, kept)
        return Windows(keys, rows, self.pixels)

    def changed(self, value: Tensor, stride: int = 1) -> Tensor:
        """Say for each channel whether a faulty tensor differs by more than rounding, in every `stride`th pixel."""
        golden, faulty = self.table[::stride], to_table(value)[::stride]
        if not value.is_floating_point():
            return (golden != faulty).any(0)
        return ~((golden - faulty).abs_().amax(0) <= self._rounding)

    @cached_property
    def _rounding(self) -> Tensor:
        # Some of the pixels give a lower maximum than all would, which errs towards keeping a change.
        sample = self.table[:: math.ceil(self.pixels / 2048)]
        return ROUNDING * sample.abs().amax(0).nan_to_num(nan=0, posinf=0)
