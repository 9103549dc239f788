"""What both engines offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Size, Tensor

from amhr.data.boxes import Detections
from amhr.detectors.detector import Detector
from amhr.engine.layers import Layer, find_layers
from amhr.errors import InputError
from amhr.faults.bits import WIDTH
from amhr.faults.fault import REPLICAS, Fault, Output


@dataclass(frozen=True)
class Flip:
    """A fault, placed in the tensor that is really stored: `index` has every axis, and counts replicas as channels."""

    output: Output
    index: tuple[int, ...]
    bit: int


Results = tuple[Tensor, list[Detections]]
"""For each trial, the float32 value that was hit, as it was before, and the detections that followed."""


@dataclass(frozen=True)
class Visit:
    """One image after its fault-free pass, ready for any number of trials."""

    golden: Detections
    layers: Mapping[str, Layer]
    stored: Mapping[Output, Size]
    execute: Callable[[Sequence[Flip]], Results]

    @property
    def shapes(self) -> dict[Output, tuple[int, ...]]:
        """Where faults can land, in the order of execution."""
        return {output: self.layers[output.layer].shape(size) for output, size in self.stored.items()}

    def run(self, faults: Sequence[Fault]) -> Results:
        """Run one trial for each fault."""
        return self.execute([self._place(fault) for fault in faults])

    def _place(self, fault: Fault) -> Flip:
        layer, call = fault.output
        if fault.output not in self.stored:
            raise InputError(f"Call {call} of {layer} is not among the chosen layers' calls, so its fault cannot fire.")
        if not (0 <= fault.bit < WIDTH and 0 <= fault.replica < REPLICAS):
            raise InputError(f"{fault} needs a bit from 0 to {WIDTH - 1} and a replica from 0 to {REPLICAS - 1}.")
        return Flip(fault.output, self.layers[layer].locate(fault, self.stored[fault.output]), fault.bit)


class Engine(ABC):
    """Runs faults in the layers at `paths`. A trial's detections may leave out those that score below `floor`."""

    batch: int
    """The trials to run between two saves."""

    def __init__(self, detector: Detector, paths: Sequence[str], floor: float) -> None:
        self.detector = detector
        self.layers = {layer.path: layer for layer in find_layers(detector.model) if layer.path in paths}
        self.floor = floor

    @abstractmethod
    def visit(self, image: Tensor) -> Visit:
        """Make the image's fault-free pass."""
