"""Name number formats, and sets of bit positions in them."""

import re
from typing import Literal

from amhr.errors import InputError

Dtype = Literal["float32", "float16", "bfloat16", "int16", "int8"]

WIDTHS: dict[Dtype, int] = {"float32": 32, "float16": 16, "bfloat16": 16, "int16": 16, "int8": 8}
_MANTISSAS = {"float32": 23, "float16": 10, "bfloat16": 7}


def is_integer(dtype: Dtype) -> bool:
    return dtype not in _MANTISSAS


def parse_bits(text: str, dtype: Dtype) -> range:
    """Read a field's name, one position such as `30`, or an inclusive span such as `27-30`."""
    width = WIDTHS[dtype]
    fields = {"all": range(width)}
    if not is_integer(dtype):
        fields |= {"exponent": range(_MANTISSAS[dtype], width - 1), "mantissa": range(_MANTISSAS[dtype])}
    fields["sign"] = range(width - 1, width)
    if text in fields:
        return fields[text]
    if match := re.fullmatch(r"(\d{1,2})(?:-(\d{1,2}))?", text):
        low, high = sorted((int(match[1]), int(match[2] or match[1])))
        if high < width:
            return range(low, high + 1)
    raise InputError(
        f"bits {text!r:.60}: for {dtype}, give {', '.join(fields)}, a bit from 0 to {width - 1}, "
        f"or a span such as {width - 5}-{width - 2}"
    )
