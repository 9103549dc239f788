"""The oracle: a hook on the untouched model, and a whole inference for each trial."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Size, Tensor

from amhr.data.boxes import Detections
from amhr.engine.base import Engine, Flip, Results, Visit
from amhr.engine.layers import tapping
from amhr.errors import InputError
from amhr.faults.fault import Output
from amhr.faults.float32 import flip


class ReferenceEngine(Engine):
    batch = 32

    def visit(self, image: Tensor) -> Visit:
        stored: dict[Output, Size] = {}
        with tapping(self.layers.values(), lambda output, value: stored.update({output: value.shape})):
            golden = self.detector.detect(image)
        return Visit(golden, self.layers, stored, partial(self._execute, image))

    def _execute(self, image: Tensor, flips: Sequence[Flip]) -> Results:
        trials = [self._trial(image, each) for each in flips]
        return torch.stack([before for before, _ in trials]), [detections for _, detections in trials]

    def _trial(self, image: Tensor, fault: Flip) -> tuple[Tensor, Detections]:
        before: list[Tensor] = []

        def strike(output: Output, value: Tensor) -> None:
            if output == fault.output:
                before.append(value[fault.index].clone())
                value[fault.index] = flip(before[0], fault.bit)

        with tapping([self.layers[fault.output.layer]], strike):
            detections = self.detector.detect(image)
        if not before:
            raise InputError(
                f"{fault.output.layer} ran without the fault and did not run with it, so the model is not repeatable. "
                "Turn off its random behaviour."
            )
        return before[0], detections
