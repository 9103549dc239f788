"""Join a detector's captured trunk to its own tail."""

from collections.abc import Collection, Sequence

import numpy as np
from torch import Size, Tensor

from amhr.data.boxes import Detections
from amhr.detectors.detector import SplitDetector, Tail
from amhr.engine.base import Engine, Visit
from amhr.engine.exposure import Exposure
from amhr.engine.fast.export import CaptureError
from amhr.engine.fast.golden import GoldenPass
from amhr.engine.fast.program import Program
from amhr.engine.fast.programs import Programs
from amhr.engine.fast.propagation import propagate
from amhr.engine.fast.sweep import sweep
from amhr.engine.flips import Flip
from amhr.engine.reference import ReferenceEngine, hooked_trial
from amhr.engine.taps import tapping
from amhr.errors import InputError
from amhr.faults.fault import Place
from amhr.metrics.criteria import EVERY_BOX
from amhr.metrics.verdict import judge


class FastEngine(Engine):
    """Raises `CaptureError` at once if it cannot run the model on `image`. `program` is that image's."""

    name = "fast"
    batch = 512

    def __init__(self, exposure: Exposure, floor: float, image: Tensor) -> None:
        super().__init__(exposure, floor)
        if not isinstance(exposure.detector, SplitDetector):
            raise CaptureError("it has no `trunk` and `decode` methods")
        self._detector = exposure.detector
        shape, self.tail_layers = self._try_in_two_parts(image)
        self._programs = Programs(self._detector.trunk(), exposure)
        self.program = self._programs.for_shape(shape)

    def visit(self, image: Tensor) -> Visit:
        with self.exposure.holding():
            prepared, tail = self._detector.prepare(image)
            try:
                program = self._programs.for_shape(prepared.shape)
            except CaptureError:  # only this size takes a path that cannot be traced
                return ReferenceEngine(self.exposure, self.floor).visit(image)
            return _FastVisit(self.exposure, self.floor, program, prepared, tail, self.tail_layers)

    def _try_in_two_parts(self, image: Tensor) -> tuple[Size, set[str]]:
        """Check that trunk and tail are the whole model. Return the trunk's input shape and the tail's layers."""
        layers = [usage.layer for usage in self.exposure.survey.usages.values()]
        weights = {layer.path: set(map(id, layer.weights().values())) for layer in layers}
        whole, in_trunk, in_tail = list[Place](), list[Place](), list[Place]()
        with self.exposure.holding():
            with tapping(layers, lambda place, _: whole.append(place)):
                expected = self._detector.detect(image)
            try:
                with self._detector.blamed():
                    prepared, tail = self._detector.prepare(image)
                    with tapping(layers, lambda place, _: in_trunk.append(place)):
                        outputs = self._detector.trunk()(prepared)
                    with tapping(layers, lambda place, _: in_tail.append(place)):
                        found = tail(outputs, 0)
            except InputError as error:
                raise CaptureError("its trunk and tail do not run apart") from error
        early, late = ({each for place in part for each in weights[place.layer]} for part in (in_trunk, in_tail))
        if in_trunk + in_tail != whole or early & late:
            raise CaptureError("a layer runs outside its trunk and tail, or in both")
        if judge(expected, found, EVERY_BOX).sdc:
            raise CaptureError("its trunk and tail together do not give its own detections")
        return prepared.shape, {place.layer for place in in_tail}


class _FastVisit(Visit):
    def __init__(
        self, exposure: Exposure, floor: float, program: Program, prepared: Tensor, tail: Tail, paths: Collection[str]
    ) -> None:
        self._floor, self._tail, self._tail_layers = floor, tail, paths
        self._pass = GoldenPass(program, prepared)
        watched = {place: self._pass.stored(place).shape for place in program.capture.sites}
        with exposure.inference(watch=lambda place, value: watched.update({place: value.shape}), paths=paths):
            golden = self._decode(self._pass.outputs, 0)
        super().__init__(exposure, golden, watched)

    def _trials(self, flips: Sequence[Flip]) -> list[tuple[np.float32, Detections]]:
        results: dict[int, tuple[np.float32, Detections]] = {}
        transient: dict[int, Flip] = {}
        with self.exposure.holding():
            for trial, flip in enumerate(flips):
                if not self._pass.holds(flip.place):
                    results[trial] = hooked_trial(
                        self.exposure, flip, lambda: self._decode(self._pass.outputs, 0), self._tail_layers
                    )
                elif flip.place.site == "weight":
                    results[trial] = flip.before(self._pass.stored(flip.place)), self._infer([flip])
                else:
                    results[trial] = flip.before(self._pass.stored(flip.place)), self.golden
                    transient[trial] = flip
            for trial, outputs in propagate(self._pass, transient):
                results[trial] = results[trial][0], self._finish(outputs)
        return list(results.values())

    def _together(self, flips: Sequence[Flip]) -> Detections:
        with self.exposure.holding():
            return self._infer(flips)

    def _infer(self, flips: Sequence[Flip]) -> Detections:
        outputs = sweep(self._pass, [flip for flip in flips if self._pass.holds(flip.place)])
        late = [flip for flip in flips if not self._pass.holds(flip.place)]
        return self.golden if outputs is None and not late else self._finish(outputs or self._pass.outputs, late)

    def _finish(self, outputs: Sequence[Tensor], flips: Sequence[Flip] = ()) -> Detections:
        with self.exposure.inference(flips, paths=self._tail_layers):
            return self._decode(outputs, 0 if flips else self._floor)

    def _decode(self, outputs: Sequence[Tensor], floor: float) -> Detections:
        return self._tail([output.clone() for output in outputs], floor)
