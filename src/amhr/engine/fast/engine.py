"""Join a detector's captured trunk to its own tail."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Size, Tensor

from amhr.data.boxes import Detections
from amhr.detectors.detector import Detector, Tail, evaluating
from amhr.engine.base import Engine, Flip, Results, Visit
from amhr.engine.fast.capture import CaptureError, capture
from amhr.engine.fast.program import Program, compile_program
from amhr.engine.fast.propagation import GoldenPass
from amhr.engine.reference import ReferenceEngine
from amhr.faults.fault import Output
from amhr.metrics.criteria import Criteria
from amhr.metrics.verdict import judge

_SAME_OUTPUT = Criteria(band=0.001, iou=0.99)


class FastEngine(Engine):
    batch = 2048

    def __init__(self, detector: Detector, paths: Sequence[str], floor: float) -> None:
        super().__init__(detector, paths, floor)
        self._programs: dict[Size, Program] = {}

    def program(self, prepared: Tensor) -> Program:
        """Return the program for trunk inputs of this shape, capturing it on first use."""
        if prepared.shape not in self._programs:
            self._programs[prepared.shape] = compile_program(
                capture(self.detector.trunk(), prepared, self.layers.values())
            )
        return self._programs[prepared.shape]

    def visit(self, image: Tensor) -> Visit:
        with evaluating(self.detector.model):
            prepared, tail = self.detector.prepare(image)
        first_use = prepared.shape not in self._programs
        program = self.program(prepared)
        with evaluating(self.detector.model):
            golden_pass = GoldenPass(program, prepared)
            golden = tail(golden_pass.outputs, 0)
        stored = {output: golden_pass.goldens[node].shape for output, node in program.capture.sites.items()}
        if first_use:
            self._require_faithful(image, golden, stored)
        return Visit(golden, self.layers, stored, partial(self._execute, golden_pass, tail, golden))

    def _execute(self, golden_pass: GoldenPass, tail: Tail, golden: Detections, flips: Sequence[Flip]) -> Results:
        detections = [golden] * len(flips)
        with evaluating(self.detector.model):
            for trial, outputs in golden_pass.propagate(flips):
                detections[trial] = tail(outputs, self.floor)
        return torch.stack([golden_pass.value_at(fault) for fault in flips]), detections

    def _require_faithful(self, image: Tensor, golden: Detections, stored: dict[Output, Size]) -> None:
        """Refuse a model that is more than its trunk and tail, as a subclass with its own `forward` can be."""
        reference = ReferenceEngine(self.detector, list(self.layers), self.floor).visit(image)
        if reference.stored != stored:
            raise CaptureError("some of its layers run outside its trunk")
        if judge(reference.golden, golden, _SAME_OUTPUT).sdc01:
            raise CaptureError("its trunk and tail together do not give its own detections")
