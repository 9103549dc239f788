"""Calibrate range guards: learn which values each channel takes without faults."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from amhr.engine.exposure import Exposure
from amhr.engine.taps import tapping
from amhr.faults.fault import Place
from amhr.protect.channels import by_channel, channel_axis, channel_counts
from amhr.protect.plan import Plan, Protection, Ranges

MARGIN = 0.5
"""Each range is widened on both sides by this share of its width."""


@dataclass
class _Seen:
    low: Tensor
    high: Tensor
    total: Tensor
    count: int


def calibrate_guards(exposure: Exposure, images: Iterable[Tensor]) -> Plan:
    """Return a plan that guards the input and the output of each chosen layer that these images reach.

    The model runs in float32, as it is saved. A coarser format could round all of a tensor's negative values away.
    """
    seen: dict[tuple[str, str], _Seen] = {}

    def note(place: Place, value: Tensor) -> None:
        module = exposure.layers[place.layer].module
        # A subclass may reshape its tensors, so that they no longer have the layer's channels.
        channels = channel_counts(module)[place.site == "feature"]
        if value.numel() and value.shape[channel_axis(module) :][:1] == (channels,):
            rows = by_channel(value, module)
            new = _Seen(rows.amin(1), rows.amax(1), rows.sum(1).double(), rows.shape[1])
            if old := seen.get((place.layer, place.site)):
                new = _Seen(
                    old.low.minimum(new.low), old.high.maximum(new.high), old.total + new.total, old.count + new.count
                )
            seen[place.layer, place.site] = new

    for image in images:
        with tapping(exposure.layers.values(), note):
            exposure.detector.detect(image)
    ranges = {key: _widened(each) for key, each in seen.items()}
    return Plan(
        layers={
            path: Protection(input_guard=ranges.get((path, "activation")), output_guard=ranges.get((path, "feature")))
            for path, _ in seen
        }
    )


def _widened(seen: _Seen) -> Ranges | None:
    """A tensor that holds NaN or Inf without any fault has no range."""
    width = seen.high - seen.low
    # A channel that hardly stirred here may answer to something that these images lack.
    margin = MARGIN * width.clamp(min=width.mean())
    rectified = bool(seen.low.min() == 0)
    low, high = torch.zeros_like(width) if rectified else seen.low - margin, seen.high + margin
    typical = (seen.total / seen.count).float().clamp(low, high)
    if not torch.stack([low, high, typical]).isfinite().all():
        return None
    return Ranges(low=low.tolist(), high=high.tolist(), typical=typical.tolist())
