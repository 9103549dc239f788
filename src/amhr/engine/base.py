"""What both engines offer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Size, Tensor

from amhr.data.boxes import Detections
from amhr.engine.exposure import Exposure
from amhr.engine.flips import Flip
from amhr.errors import InputError
from amhr.faults.bits import WIDTHS
from amhr.faults.fault import REPLICAS, Fault, Place
from amhr.faults.sampling import Shapes


class MisplacedFault(InputError):
    """Says why `fault` cannot exist in this model, on this image."""

    fault: Fault


class Outcome(NamedTuple):
    """The number that a trial hit, and the detections that followed."""

    before: np.float32
    after: np.float32
    detections: Detections


class Visit(ABC):
    """One image after its fault-free pass, ready for any number of trials. `watched` is what that pass stored."""

    def __init__(self, exposure: Exposure, golden: Detections, watched: Mapping[Place, Size]) -> None:
        self.exposure = exposure
        self.golden = golden
        self._used = {place.layer for place, size in watched.items() if size.numel()}
        self._stored = {**watched, **{place: tensor.shape for place, tensor in exposure.weights.items()}}

    @cached_property
    def shapes(self) -> Shapes:
        """Where faults can land on this image, with each tensor counted once."""
        return {
            place: self.exposure.layers[place.layer].shape(place, size)
            for place, size in self._stored.items()
            if place.layer in self._used and place not in self.exposure.undrawn
        }

    def run(self, faults: Sequence[Fault]) -> list[Outcome | None]:
        """Run one trial for each fault. One that cannot fire on this image, for want of its RoI, gives None."""
        flips = [self._place(fault) for fault in faults]
        firing = [flip for flip in flips if flip is not None]
        outcomes = (
            Outcome(before, flip.after(before), found)
            for flip, (before, found) in zip(firing, self._trials(firing), strict=True)
        )
        return [None if flip is None else next(outcomes) for flip in flips]

    def run_together(self, faults: Sequence[Fault]) -> Detections:
        """Run one inference that suffers all of these faults."""
        return self._together([flip for flip in map(self._place, faults) if flip is not None])

    @abstractmethod
    def _trials(self, flips: Sequence[Flip]) -> list[tuple[np.float32, Detections]]:
        """Return the number that each flip hits, as it was, and the detections."""

    @abstractmethod
    def _together(self, flips: Sequence[Flip]) -> Detections: ...

    def _place(self, fault: Fault) -> Flip | None:
        try:
            return self._flip(fault)
        except InputError as error:
            misplaced = MisplacedFault(str(error))
            misplaced.fault = fault
            raise misplaced from None

    def _flip(self, fault: Fault) -> Flip | None:
        place, storage = fault.place, self.exposure.storage
        if not (0 <= fault.bit <= WIDTHS[storage.dtype] - fault.adjacent and 0 <= fault.replica < REPLICAS):
            raise InputError(
                f"{fault} needs bits from 0 to {WIDTHS[storage.dtype] - 1} and a replica from 0 to {REPLICAS - 1}."
            )
        if place not in self._stored:
            if place.site != "weight" and place.layer in self.exposure.layers.keys() - self._used:
                return None
            known = [each.parameter or each.call for each in self._stored if each[:2] == place[:2]]
            kind = "parameters" if place.site == "weight" else "calls"
            raise InputError(f"A fault in {place} cannot fire. The layer's {kind} are {known}.")
        index = self.exposure.layers[place.layer].locate(fault, self._stored[place])
        if index is None or place.layer not in self._used:
            return None
        scale = storage.scale(place)
        if isinstance(scale, Tensor):
            scale = float(np.broadcast_to(scale.numpy(), self._stored[place])[index])
        return Flip(place, index, fault.mask, storage.dtype, scale)


class Engine(ABC):
    """Runs faults in what is exposed. A trial's detections may leave out those that score below `floor`."""

    name: str
    batch: int
    """The trials to run between two saves."""

    def __init__(self, exposure: Exposure, floor: float) -> None:
        self.exposure = exposure
        self.floor = floor

    @abstractmethod
    def visit(self, image: Tensor) -> Visit:
        """Make the image's fault-free pass."""
