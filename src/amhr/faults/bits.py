"""Name sets of float32 bit positions."""

import re

from amhr.errors import InputError

WIDTH = 32
_FIELDS = {"all": range(WIDTH), "exponent": range(23, 31), "mantissa": range(23), "sign": range(31, WIDTH)}


def parse_bits(text: str) -> range:
    """Read a field's name, one position such as `30`, or an inclusive span such as `27-30`."""
    if text in _FIELDS:
        return _FIELDS[text]
    if match := re.fullmatch(r"(\d{1,2})(?:-(\d{1,2}))?", text):
        low, high = sorted((int(match[1]), int(match[2] or match[1])))
        if high < WIDTH:
            return range(low, high + 1)
    raise InputError(f"give {', '.join(_FIELDS)}, a bit from 0 to {WIDTH - 1}, or a span such as 27-30")
