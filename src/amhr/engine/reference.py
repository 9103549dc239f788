"""The oracle: hooks on the untouched model, and a whole inference for each trial."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from torch import Size, Tensor

from amhr.data.boxes import Detections
from amhr.engine.base import Engine, Visit
from amhr.engine.exposure import Exposure
from amhr.engine.flips import Flip
from amhr.errors import InputError
from amhr.faults.fault import Place


class ReferenceEngine(Engine):
    name = "reference"
    batch = 32

    def visit(self, image: Tensor) -> Visit:
        return _ReferenceVisit(self.exposure, image)


class _ReferenceVisit(Visit):
    def __init__(self, exposure: Exposure, image: Tensor) -> None:
        self._detect = lambda: exposure.detector.detect(image)
        watched: dict[Place, Size] = {}
        with exposure.holding(), exposure.inference(watch=lambda place, value: watched.update({place: value.shape})):
            golden = self._detect()
        super().__init__(exposure, golden, watched)

    def _trials(self, flips: Sequence[Flip]) -> list[tuple[np.float32, Detections]]:
        with self.exposure.holding():
            return [hooked_trial(self.exposure, flip, self._detect) for flip in flips]

    def _together(self, flips: Sequence[Flip]) -> Detections:
        with self.exposure.holding(), self.exposure.inference(flips):
            return self._detect()


def hooked_trial(
    exposure: Exposure, flip: Flip, detect: Callable[[], Detections], paths: Iterable[str] | None = None
) -> tuple[np.float32, Detections]:
    """Call `detect` under one flip. Return the number that was hit, as it was, and the detections."""
    hit = [flip.before(exposure.weights[flip.place])] if flip.place.site == "weight" else []

    def watch(place: Place, value: Tensor) -> None:
        if place == flip.place and flip.index[0] < len(value):
            hit.append(flip.before(value))

    with exposure.inference([flip], watch, paths):
        detections = detect()
    if not hit:
        raise InputError(
            f"{flip.place.layer} ran without the fault and did not run with it, so the model is not repeatable. "
            "Turn off its random behaviour."
        )
    return hit[0], detections
