"""Store numbers in a format, and flip the stored bits. Values are always carried as float32, which holds them all."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from amhr.faults.bits import WIDTHS, Dtype, is_integer

_SMALLEST_RANGE = 2.0**-40


def scale_for(largest: Tensor, dtype: Dtype) -> Tensor:
    """Return the least power of two with which a symmetric integer format reaches this magnitude.

    Powers of two are what fixed-point accelerators use, and they keep every product exact in float32.
    """
    return (largest.double().clamp(min=_SMALLEST_RANGE) / (_half(dtype) - 1)).log2().ceil().exp2().float()


def store(values: Tensor, dtype: Dtype, scale: Tensor | float = 1.0) -> Tensor:
    """Round to the nearest value of the format. Integers saturate, and floats overflow to Inf."""
    if is_integer(dtype):
        return (values / scale).round().clamp(-_half(dtype), _half(dtype) - 1) * scale
    return values.to(getattr(torch, dtype)).float()


def flip[V: (np.float32, np.ndarray)](value: V, mask: int, dtype: Dtype, scale: float | np.ndarray = 1.0) -> V:
    """Return the value whose stored pattern differs in the bits of `mask`. Integers are two's complement."""
    if is_integer(dtype):
        half = _half(dtype)
        steps = np.rint(value / scale).astype(np.int64)
        flipped: Any = (((steps ^ mask) + half) % (2 * half) - half) * scale
        return flipped.astype(np.float32)
    if dtype == "float16":
        return (value.astype(np.float16).view(np.uint16) ^ np.uint16(mask)).view(np.float16).astype(np.float32)
    # A bfloat16 is the upper half of a float32.
    return (value.view(np.uint32) ^ np.uint32(mask << (32 - WIDTHS[dtype]))).view(np.float32)


def _half(dtype: Dtype) -> int:
    return 1 << (WIDTHS[dtype] - 1)
