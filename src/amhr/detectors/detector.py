"""What amhr needs from a detector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from amhr.data.boxes import Detections
from amhr.data.classes import meaningful
from amhr.errors import InputError, first_line
from amhr.stored import Record

Tail = Callable[[Sequence[Tensor], float], Detections]
"""Turns the trunk's outputs, which it may overwrite, into detections. Its first call is the fault-free one.

With a floor of 0 it runs exactly as the model does. With a higher one it may take shortcuts, and leave out the
detections that score below it.
"""


class Source(Record):
    """The arguments of `load_detector` that open a model again."""

    model: str
    weights: str | None = None
    base: str | None = None


@dataclass(frozen=True, eq=False)
class Detector(ABC):
    """A model, and how to call it. Any model with the same module paths, such as a hardened one, can take its place."""

    model: nn.Module = field(repr=False)
    name: str
    source: Source | None = field(default=None, repr=False, kw_only=True)

    def detect(self, image: Tensor, *, gradients: bool = False) -> Detections:
        """Call the model as its user does, on [C, H, W] in [0, 1]. Only hooks can use the `gradients`."""
        with evaluating(self.model), torch.set_grad_enabled(gradients), self.blamed():
            return self._detect(image)

    @abstractmethod
    def _detect(self, image: Tensor) -> Detections: ...

    @abstractmethod
    def classes(self) -> int | None:
        """Return the number of classes, without the background, if the model tells it."""

    def class_names(self) -> tuple[str, ...] | None:
        """Return the names of the labels from 1 up, if the model stores them."""
        return meaningful(getattr(self.model, "class_names", None) or ())

    @abstractmethod
    def blank_image(self) -> Tensor:
        """Return an image of the channels and size that the model is meant for."""

    def runs_per_roi(self, path: str) -> bool:
        """Say whether the first axis of this layer's tensors counts regions of interest, and not images."""
        return False

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Report a failure of the model's own code as the model's."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # the user's code can fail in any way
            raise InputError(
                f"{self.name} failed with {type(error).__name__}: {first_line(error):.300}. "
                "It must run on any image in [0, 1], even when a fault has made its tensors NaN or Inf."
            ) from error


class SplitDetector(Detector):
    """A detector that is also a static trunk followed by a data-dependent tail, as the fast engine needs."""

    @abstractmethod
    def trunk(self) -> nn.Module:
        """Return a module from the prepared image to a tuple of raw outputs, sharing the model's layers."""

    @abstractmethod
    def prepare(self, image: Tensor) -> tuple[Tensor, Tail]:
        """Return the trunk's input for this image, and the tail that finishes the job. Call both while `evaluating`."""


class Trunk(nn.Module):
    """Makes a function of the model and a prepared image into a module that owns the model's weights."""

    def __init__(self, model: nn.Module, function: Callable[[Tensor], Sequence[Tensor]]) -> None:
        super().__init__()
        self.model = model
        # A bound method of the model, or a module, would be registered under a second path.
        self._run = lambda batch: tuple(function(batch))

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        return self._run(batch)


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
