"""What amhr needs from a detector."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from amhr.data.boxes import Detections

Tail = Callable[[Sequence[Tensor], float], Detections]
"""Turns the trunk's outputs into detections. It may leave out those that score below the given floor."""


@dataclass(frozen=True, eq=False)
class Detector(ABC):
    """A model, seen whole and also as a static trunk followed by a data-dependent tail."""

    model: nn.Module = field(repr=False)
    name: str

    @abstractmethod
    def detect(self, image: Tensor) -> Detections:
        """Call the model as its user does, on RGB [3, H, W] in [0, 1]."""

    @abstractmethod
    def trunk(self) -> nn.Module:
        """Return a module from the prepared image to a tuple of raw head outputs, sharing the model's layers."""

    @abstractmethod
    def prepare(self, image: Tensor) -> tuple[Tensor, Tail]:
        """Return the trunk's input for this image, and the tail that finishes the job."""

    @abstractmethod
    def classes(self) -> int:
        """Return the number of classes, without the background."""

    @abstractmethod
    def blank_image(self) -> Tensor:
        """Return an image of the size that the model is meant for."""


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Run in evaluation mode without gradients, then hand every module back in the mode it came in."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


def structure(model: nn.Module) -> list[str]:
    """Describe all but the weights: each module's type and plain settings, such as strides and NMS thresholds."""
    return [f"{path} {type(module).__name__} {_settings(module)}" for path, module in model.named_modules()]


def _settings(module: nn.Module) -> list[tuple[str, object]]:
    public = ((key, value) for key, value in vars(module).items() if key[0] != "_" and key != "training")
    return sorted((key, value) for key, value in public if _is_plain(value))


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str)


def fingerprint_model(model: nn.Module) -> str:
    digest = hashlib.sha256("\n".join(structure(model)).encode())
    for name, tensor in model.state_dict().items():
        digest.update(f"{name} {tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
