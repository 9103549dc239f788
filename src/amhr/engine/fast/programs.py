"""Find a program for each image size, while tracing the trunk as seldom as possible."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Size, Tensor, nn

from amhr.engine.exposure import Exposure
from amhr.engine.fast.capture import capture
from amhr.engine.fast.export import CaptureError, Export, export
from amhr.engine.fast.program import Program, compile_program

KEPT_PROGRAMS = 32
KEPT_TRACES = 4
"""A trace for any size can still be tied to a branch of the model's code, such as one for odd widths."""


class Programs:
    """Most models see one size, which traces fastest. From the second size on, one trace serves them all."""

    def __init__(self, trunk: nn.Module, exposure: Exposure) -> None:
        self._trunk, self._exposure = trunk, exposure
        self._traces: list[Export] = []
        self._sizes = 0
        self._traces_left = KEPT_TRACES
        self._laid_out: dict[int, Tensor] = {}
        self.for_shape = lru_cache(KEPT_PROGRAMS)(self._compile)

    def _compile(self, shape: Size) -> Program:
        example = torch.zeros(shape)
        for trace in self._traces:
            with suppress(CaptureError):
                return compile_program(capture(trace, example))
        self._sizes += 1
        if self._sizes > 1 and self._traces_left:
            self._traces_left -= 1
            try:
                self._traces.append(self._trace(example, any_size=True))
                return compile_program(capture(self._traces[-1], example))
            except CaptureError:
                self._traces_left = 0
        return compile_program(capture(self._trace(example, any_size=False), example))

    def _trace(self, example: Tensor, any_size: bool) -> Export:
        """With channels last, the fault-free pass writes its maps as tables, and each tap's weights are a matrix."""
        trace = export(self._trunk, example, self._exposure, any_size)
        with self._exposure.holding():
            lasting = {tensor.data_ptr() for tensor in self._trunk.parameters()}
        state = dict(trace.state)
        for node, tensor in state.items():
            if tensor.ndim == 4 and (address := tensor.data_ptr()) in lasting:
                if address not in self._laid_out:  # all programs share one copy
                    self._laid_out[address] = tensor.contiguous(memory_format=torch.channels_last)
                state[node] = self._laid_out[address]
        return replace(trace, state=state)
