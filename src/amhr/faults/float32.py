"""Flip bits of IEEE 754 single-precision numbers."""

import torch
from torch import Tensor


def flip(values: Tensor, bits: Tensor | int) -> Tensor:
    """Return float32 `values` with one bit of each stored pattern inverted. Bit 0 is the least significant."""
    masks = (1 << torch.as_tensor(bits, dtype=torch.int64)).to(torch.int32)
    return (values.view(torch.int32) ^ masks).view(torch.float32)
