"""How a detector is flown: the upset rate, the workload and the scrubbing. Nothing here imports torch."""

import math
import re
from datetime import timedelta
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from amhr.stored import Record
from amhr.studies.settings import InjectSettings, Trials

DAY = 86_400.0
TARGET = 1.0
MISSION_TRIALS = 3000

Time = float | str | timedelta
"""Seconds, or a number with a unit, as in `10min`."""

_UNITS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": DAY}
_WORDS = {"µs": "us", "sec": "s", "second": "s", "minute": "min", "hr": "h", "hour": "h", "day": "d"}
_CENTURY = 36_525 * DAY


def _seconds(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-zµ]*)", value.strip().lower()):
        for word in (match[2] or "s", match[2].removesuffix("s")):
            if (unit := _WORDS.get(word, word)) in _UNITS:
                return float(match[1]) * _UNITS[unit]
    raise ValueError(f"give seconds, or a number with one of {', '.join(_UNITS)}, as in 0.2s or 10min")


def _unit(seconds: float) -> str:
    return next((name for name, size in reversed(_UNITS.items()) if seconds >= size), "us")


def show_time(seconds: float) -> str:
    return f"{seconds / _UNITS[_unit(seconds)]:.4g} {_unit(seconds)}"


def rounded_down(seconds: float) -> float:
    """Keep two digits in the unit that the time is shown in."""
    unit = _UNITS[_unit(seconds)]
    step = unit * 10.0 ** (math.floor(math.log10(seconds / unit)) - 1)
    return float(f"{seconds // step * step:.9g}")


Seconds = Annotated[float, Field(ge=1e-9, le=_CENTURY), BeforeValidator(_seconds)]


class Flight(Record):
    """`upset_rate` is for each bit and day, and `target` is in severe errors a day. Times are in seconds.

    `inference_time` is the unhardened model's. Without a `hardened_time`, the hardened one's grows with its FLOPs.
    """

    upset_rate: float = Field(ge=1e-30, le=1)
    inferences_per_day: float = Field(gt=0)
    inference_time: Seconds
    hardened_time: Seconds | None = None
    scrub_interval: Seconds
    target: float = Field(default=TARGET, gt=0)

    @model_validator(mode="after")
    def _fits_in_a_day(self) -> Self:
        for name in ("inference_time", "hardened_time"):
            if (seconds := getattr(self, name)) and not self.has_time_for(seconds):
                raise ValueError(
                    f"{name} {show_time(seconds)}: {self.inferences_per_day:,.10g} inferences would take more than a "
                    f"day. Give a shorter time, or at most {DAY / seconds:,.10g} inferences a day"
                )
        return self

    def has_time_for(self, seconds: float) -> bool:
        return self.inferences_per_day * seconds <= DAY * (1 + 1e-9)


class MissionSettings(Flight, InjectSettings):
    """Weights and buffers each need a trial."""

    trials: Annotated[Trials, Field(ge=2)]
