import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from amhr import InputError
from amhr.faults.bits import parse_bits
from amhr.faults.float32 import flip


@given(st.integers(0, 2**32 - 1), st.integers(0, 31))
@example(0x00000000, 31)  # +0
@example(0x80000000, 0)  # -0
@example(0x00000001, 30)  # a denormal
@example(0x7F800000, 0)  # Inf, which becomes a signalling NaN
@example(0x7FC00001, 22)  # NaN
def test_exactly_one_bit_differs(pattern, bit):
    value = torch.tensor([pattern], dtype=torch.uint32).view(torch.float32)
    assert flip(value, bit).view(torch.uint32).item() == pattern ^ (1 << bit)


def test_known_values():
    assert flip(torch.ones(4), torch.tensor([31, 30, 23, 22])).tolist() == [-1, math.inf, 0.5, 1.5]
    assert flip(torch.tensor(1.5), 30).isnan()


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [("all", 0, 31), ("exponent", 23, 30), ("mantissa", 0, 22), ("sign", 31, 31), ("0", 0, 0), ("30-27", 27, 30)],
)
def test_bit_names(text, low, high):
    assert parse_bits(text) == range(low, high + 1)


@pytest.mark.parametrize("text", ["32", "-1", "27-32", "", "exp", "1.5"])
def test_a_bit_out_of_range_is_an_error(text):
    with pytest.raises(InputError, match="a bit from 0 to 31"):
        parse_bits(text)
