"""Watch one inference to learn each layer's shapes, FLOPs and normalisation."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Size, Tensor, nn

from amhr.data.boxes import Detections
from amhr.detectors.detector import Detector
from amhr.engine.layers import Layer, find_layers, match_layers
from amhr.engine.taps import is_writable, tapping
from amhr.errors import InputError
from amhr.faults.fault import Place
from amhr.metrics.criteria import EVERY_BOX
from amhr.metrics.verdict import judge


@dataclass(eq=False)
class Usage:
    """How an inference uses a layer, call by call. Calls with equal `buffers` read one and the same stored tensor."""

    layer: Layer
    inputs: list[Size] = field(default_factory=list)
    outputs: list[Size] = field(default_factory=list)
    buffers: list[object] = field(default_factory=list)
    block: str = ""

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


@dataclass(frozen=True)
class Survey:
    """`usages` has every layer: those that ran in the order that they first did, and then the others."""

    usages: dict[str, Usage]

    def matching(self, patterns: Sequence[str] = ()) -> list[Usage]:
        """Return the layers that ran and match, and refuse a pattern that matches none of them."""
        ran = [path for path, usage in self.usages.items() if usage.outputs]
        if not ran:
            raise InputError(
                "The model ran no nn.Conv2d or nn.Linear module, so a fault has nowhere to land. "
                "Give it as plain PyTorch modules, not as an exported graph."
            )
        return [self.usages[path] for path in match_layers(ran, patterns)]

    def require_same_calls(self, copy: "Survey", name: str) -> None:
        """Refuse a copy of the model that runs the original's layers in place of its own."""
        for path, usage in self.usages.items():
            if len(copy.usages[path].outputs) != len(usage.outputs):
                raise InputError(
                    f"A copy of {name} does not call its own {path}, so nothing would be protected there. Let the "
                    "model reach its layers as attributes, not through a stored function or a plain list."
                )

    def unreached(self, model: nn.Module) -> dict[str, Tensor]:
        """Return the parameters that weight faults never hit, since no layer that ran owns them."""
        layers = (usage.layer for usage in self.usages.values() if usage.outputs)
        reached = {id(tensor) for layer in layers for tensor in layer.weights().values()}
        return {name: tensor for name, tensor in model.named_parameters() if id(tensor) not in reached}


def survey(detector: Detector, image: Tensor) -> Survey:
    layers = [replace(layer, per_roi=detector.runs_per_roi(layer.path)) for layer in find_layers(detector.model)]
    usages = {layer.path: Usage(layer) for layer in layers}
    ran: dict[str, Usage] = {}
    alive: list[Tensor] = []  # so that no tensor's id is used again
    producers: dict[int, Usage] = {}
    sums: list[float] = []

    def note(place: Place, value: Tensor) -> None:
        usage = ran.setdefault(place.layer, usages[place.layer])
        if value.dtype != torch.float32:
            raise InputError(f"{detector.name} holds {place} as {value.dtype}. Keep it float32, and use --dtype.")
        alive.append(value)
        sums.append(_checksum(value))
        if place.site == "feature":
            usage.outputs.append(value.shape)
        else:
            usage.inputs.append(value.shape)
            usage.buffers.append((id(value), value._version) if is_writable(value) else place)

    def note_result(usage: Usage, _module: nn.Module, _args: object, value: Tensor) -> None:
        alive.append(value)
        producers[id(value)] = usage

    def note_norm(path: str, norm: nn.Module, args: tuple[object, ...]) -> None:
        if args and (usage := producers.get(id(args[0]))) and usage.layer.norm is None:
            usage.layer = replace(usage.layer, norm=norm, norm_path=path)

    with tapping(layers, note), ExitStack() as hooks:
        for usage in usages.values():
            hooks.enter_context(usage.layer.outer.register_forward_hook(partial(note_result, usage)))
        for path, module in detector.model.named_modules():
            # Each library has a frozen batch norm of its own, which only its buffers give away.
            if hasattr(module, "running_var") or isinstance(module, nn.GroupNorm | nn.LayerNorm):
                hooks.enter_context(module.register_forward_pre_hook(partial(note_norm, path)))
        found = detector.detect(image)
    alive.clear()
    _require_repeatable(detector, image, layers, found, sums)
    for usage in usages.values():
        usage.block = _block(usage, next((each.inputs[0] for each in ran.values()), Size()))
    return Survey(ran | usages)


def _require_repeatable(
    detector: Detector, image: Tensor, layers: Sequence[Layer], found: Detections, sums: list[float]
) -> None:
    again: list[float] = []
    with tapping(layers, lambda _, value: again.append(_checksum(value))):
        changed = judge(found, detector.detect(image), EVERY_BOX).sdc
    if changed or len(again) != len(sums) or not np.allclose(again, sums, rtol=1e-6, atol=0, equal_nan=True):
        raise InputError(
            f"{detector.name} gave two results for one image without any fault, so every trial would look like an "
            "error. Call model.eval() first, and turn off its dropout or other random behaviour."
        )


def _checksum(value: Tensor) -> float:
    return float(value.abs().sum())


def _block(usage: Usage, image: Size) -> str:
    """Name a layer's block by the first two parts of its path and by its map's scale, as in `backbone.body at 1/8`."""
    name = ".".join(usage.layer.path.split(".")[:2])
    if len(usage.outputs) != 1 or usage.layer.per_roi or not len(usage.outputs[0]) == len(image) == 4:
        return name
    return f"{name} at 1/{2 ** max(round(math.log2(image[2] / usage.outputs[0][2])), 0)}"
