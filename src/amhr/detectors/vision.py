"""What the adapters for torchvision's detectors share.

A tail is the model's own `forward`, run on a shallow copy in which the trunk's modules give stored answers.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from amhr.data.boxes import Detections
from amhr.detectors.detector import SplitDetector, Tail, Trunk
from amhr.detectors.outputs import is_finite, read_detections

Parts = Callable[[Sequence[Tensor], float], dict[str, Any]]
"""Gives the attributes that make the model's `forward` into its tail, for these trunk outputs and this floor."""

FLOOR_MARGIN = 0.999
"""A shortcut keeps the candidates down to this share of the floor, in case it rounds a score differently."""


@dataclass(frozen=True, eq=False)
class VisionDetector(SplitDetector):
    model: Any = field(repr=False)

    @abstractmethod
    def _heads(self) -> list[nn.Module]:
        """Return the modules whose outputs are checked for NaN and Inf."""

    @abstractmethod
    def _trunk(self, batch: Tensor) -> Sequence[Tensor]: ...

    @abstractmethod
    def _parts(self, raw: list[object]) -> Parts:
        """Start on one image. The parts add to `raw` whatever they give in place of `_heads`."""

    def _detect(self, image: Tensor) -> Detections:
        raw: list[object] = []
        with ExitStack() as hooks:
            for head in self._heads():
                hooks.enter_context(head.register_forward_hook(lambda _, __, output: raw.append(output)))
            (found,) = self.model([image])
        return read_detections(found, is_finite(raw), self.name)

    def trunk(self) -> nn.Module:
        return Trunk(self.model, self._trunk)

    def prepare(self, image: Tensor) -> tuple[Tensor, Tail]:
        transformed = self.model.transform([image])
        transform = replaced(self.model.transform, forward=answer(transformed))
        raw: list[object] = []
        parts = self._parts(raw)

        def tail(outputs: Sequence[Tensor], floor: float) -> Detections:
            raw.clear()
            (found,) = replaced(self.model, transform=transform, **parts(outputs, floor))([image])
            return read_detections(found, is_finite(raw), self.name)

        return transformed[0].tensors, tail

    def blank_image(self) -> Tensor:
        transform = self.model.transform
        return torch.zeros(len(transform.image_mean), transform.min_size[-1], transform.max_size)


def replaced(module: nn.Module, **attributes: Any) -> Any:
    """Return a shallow copy with other attributes. A function may take the place of a child module."""
    twin = copy.copy(module)
    vars(twin).update(attributes)
    return twin


def answer(value: object) -> Callable[..., Any]:
    return lambda *_: value


def once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep the first result, as for an image's anchors, which no fault changes."""
    results: list[object] = []

    def remembered(*arguments: object) -> Any:
        if not results:
            results.append(function(*arguments))
        return results[0]

    return remembered


def has_ties(scores: Tensor) -> bool:
    """`topk` and `sort` order equal scores by how many others there are, so a shortcut could keep another box."""
    return len(scores.unique()) < len(scores)


def named_levels(features: Tensor | dict[str, Tensor]) -> dict[str, Tensor]:
    return {"0": features} if isinstance(features, Tensor) else features
