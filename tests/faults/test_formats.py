import math

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from amhr import InputError
from amhr.faults.bits import parse_bits
from amhr.faults.formats import flip, scale_for, store


@given(st.integers(0, 2**32 - 1), st.integers(1, 2**32 - 1))
@example(0x00000000, 1 << 31)  # +0
@example(0x80000000, 1)  # -0
@example(0x00000001, 1 << 30)  # a denormal
@example(0x7F800000, 1)  # Inf, which becomes a signalling NaN
@example(0x7FC00001, 7 << 20)  # NaN
def test_exactly_those_bits_of_a_float32_differ(pattern, mask):
    assert flip(np.uint32(pattern).view(np.float32), mask, "float32").view(np.uint32) == pattern ^ mask


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int16", "int8"])
def test_a_narrow_format_flips_as_its_real_type_does(dtype):
    real = getattr(torch, dtype)
    integer, scale = (torch.int8, 0.25) if dtype == "int8" else (torch.int16, 0.25 if dtype == "int16" else 1)
    patterns = torch.arange(0, 1 << 16, 64).to(integer)  # among them ±0, denormals, ±Inf and NaNs
    patterns = patterns[~patterns.view(real).float().isnan()]
    for mask in (1, 3 << 5, 1 << (8 * real.itemsize - 2), 1 << (8 * real.itemsize - 1)):
        values, expected = (
            each.view(real).float() * scale for each in (patterns, patterns ^ torch.tensor(mask).to(integer))
        )
        np.testing.assert_array_equal([flip(value, mask, dtype, scale) for value in values.numpy()], expected.numpy())


def test_known_values():
    assert [flip(np.float32(1), 1 << bit, "float32") for bit in (31, 30, 23, 22)] == [-1, math.inf, 0.5, 1.5]
    assert np.isnan(flip(np.float32(1.5), 1 << 30, "float32"))
    assert [flip(np.float32(value), 1 << 7, "int8") for value in (0, 127, -1)] == [-128, -1, 127]


def test_storing_rounds_saturates_and_overflows():
    values = torch.tensor([0.26, -100, 1e5])
    assert store(values, "int8", 0.5).tolist() == [0.5, -64, 63.5]
    assert store(values, "float16").tolist() == [0.260009765625, -100, math.inf]
    assert scale_for(torch.tensor([127, 128, 1.0]), "int8").tolist() == [1, 2, 2**-6]
    assert scale_for(torch.tensor(0.0), "int16") > 0


@pytest.mark.parametrize(
    ("text", "dtype", "low", "high"),
    [
        ("all", "float32", 0, 31),
        ("exponent", "float32", 23, 30),
        ("mantissa", "float32", 0, 22),
        ("sign", "float32", 31, 31),
        ("0", "float32", 0, 0),
        ("30-27", "float32", 27, 30),
        ("exponent", "float16", 10, 14),
        ("exponent", "bfloat16", 7, 14),
        ("all", "int16", 0, 15),
        ("sign", "int8", 7, 7),
    ],
)
def test_bit_names(text, dtype, low, high):
    assert parse_bits(text, dtype) == range(low, high + 1)


@pytest.mark.parametrize("text", ["32", "-1", "27-32", "", "exp", "1.5"])
def test_a_bit_out_of_range_is_an_error(text):
    with pytest.raises(InputError, match="a bit from 0 to 31"):
        parse_bits(text, "float32")
