"""Watch one inference to learn each layer's shapes, FLOPs and batch norm."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TypeAlias

from torch import Size, Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from amhr.detectors.detector import Detector
from amhr.engine.layers import Layer, find_layers, match_layers, tapping
from amhr.faults.fault import Output

BatchNorm: TypeAlias = nn.BatchNorm2d | FrozenBatchNorm2d


@dataclass(eq=False)
class Usage:
    """How an inference uses a layer: the shapes of each call, and the batch norm that reads its output."""

    layer: Layer
    inputs: list[Size] = field(default_factory=list)
    outputs: list[Size] = field(default_factory=list)
    norm: BatchNorm | None = None

    @property
    def elements(self) -> int:
        """The numbers that the layer stores in its outputs, replicas included."""
        return sum(map(math.prod, self.outputs))

    @property
    def flops(self) -> int:
        """Two for each multiply-accumulate, over all calls, replicas included."""
        module = self.layer.module
        # A transposed convolution applies one slice of its weight to each input; the others, to each output.
        uses = sum(map(math.prod, self.inputs)) if isinstance(module, nn.ConvTranspose2d) else self.elements
        return 2 * uses * module.weight[0].numel()


def survey(detector: Detector, image: Tensor, patterns: Sequence[str] = ()) -> list[Usage]:
    """Return the layers that match, in the order that they first run. A layer that never runs is left out."""
    layers = find_layers(detector.model)
    usages = {layer.path: Usage(layer) for layer in layers}
    by_module: dict[nn.Module, Usage] = {usage.layer.module: usage for usage in usages.values()}
    seen: list[tuple[Tensor, Usage]] = []

    def note_output(output: Output, value: Tensor) -> None:
        usages[output.layer].outputs.append(value.shape)
        seen.append((value, usages[output.layer]))

    def note_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if module in by_module:
            by_module[module].inputs.append(inputs[0].shape)
        for value, usage in seen:
            if isinstance(module, BatchNorm) and inputs[0] is value:
                usage.norm = module

    with tapping(layers, note_output), ExitStack() as hooks:
        for module in detector.model.modules():
            if module in by_module or isinstance(module, BatchNorm):
                hooks.enter_context(module.register_forward_pre_hook(note_input))
        detector.detect(image)
    ran = list(dict.fromkeys(usage.layer.path for _, usage in seen))
    return [usages[path] for path in match_layers(ran, patterns)]
