"""Simulate a number format: layers read, hold and write rounded values, and compute in float32."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from amhr.detectors.detector import Detector
from amhr.engine.layers import Layer
from amhr.engine.taps import swapping, tapping
from amhr.errors import InputError
from amhr.faults.bits import Dtype, is_integer
from amhr.faults.fault import Place
from amhr.faults.formats import scale_for, store


@dataclass(frozen=True, eq=False)
class Storage:
    """`weights` pairs each of the model's tensors with its rounded values. Only integer formats have `scales`."""

    dtype: Dtype = "float32"
    weights: Sequence[tuple[Tensor, Tensor]] = ()
    scales: Mapping[Place, Tensor] = field(default_factory=dict)

    @property
    def rounds(self) -> bool:
        return self.dtype != "float32"

    def scale(self, place: Place) -> Tensor | float:
        if not is_integer(self.dtype):
            return 1.0
        if place not in self.scales:
            raise InputError(
                f"No calibration image reached {place}, so it has no {self.dtype} scale. Add one that does."
            )
        return self.scales[place]

    def store(self, place: Place, value: Tensor) -> Tensor:
        return store(value, self.dtype, self.scale(place)) if self.rounds else value


def calibrate(detector: Detector, layers: Sequence[Layer], dtype: Dtype, images: Iterable[Tensor]) -> Storage:
    """Round the weights. For an integer format, also find each tensor's largest magnitude on these images."""
    if dtype == "float32":
        return Storage()
    scales: dict[Place, Tensor] = {}
    rounded: dict[int, tuple[Tensor, Tensor]] = {}
    for layer in layers:
        bounds = layer.bounds
        # An integer accelerator folds a norm into its rescaling, which is held more precisely.
        for place, tensor in layer.weights(with_norm=not is_integer(dtype)).items():
            by_kernel = tensor.ndim > 1 and not isinstance(layer.module, nn.ConvTranspose2d)
            scales[place] = scale_for(_largest(tensor.detach(), 0 if by_kernel else None), dtype)
            values = saturated(tensor.detach(), getattr(torch, dtype)) if place in bounds else tensor.detach()
            rounded[id(tensor)] = tensor, store(values, dtype, scales[place])
    if not is_integer(dtype):
        return Storage(dtype, list(rounded.values()))

    # Before a batch norm, channels differ in size by orders of magnitude that the norm then removes.
    by_channel = {layer.path for layer in layers if hasattr(layer.norm, "running_var")}
    largest: dict[Place, Tensor] = {}

    def measure(place: Place, value: Tensor) -> None:
        if value.numel():
            seen = _largest(value, 1 if place.site == "feature" and place.layer in by_channel else None)
            largest[place] = torch.maximum(largest.get(place, seen), seen)

    with swapping(rounded.values()):
        for image in images:
            with tapping(layers, measure):
                detector.detect(image)
    scales |= {place: scale_for(value, dtype) for place, value in largest.items()}
    return Storage(dtype, list(rounded.values()), scales)


def saturated(bounds: Tensor, dtype: torch.dtype) -> Tensor:
    """Keep a guard's bounds finite in a narrower float. One that became Inf would let Inf pass."""
    return bounds.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)


def _largest(values: Tensor, axis: int | None) -> Tensor:
    """Return the largest magnitude in each slice along `axis`, or in all, shaped to broadcast."""
    if axis is None:
        return values.abs().max()
    return values.abs().amax([each for each in range(values.ndim) if each != axis], keepdim=True)
