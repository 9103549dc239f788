"""The adapters for a user's own detector. `docs/models.md` gives the protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from amhr.data.boxes import Detections
from amhr.detectors.detector import Detector, SplitDetector, Tail, Trunk
from amhr.detectors.outputs import describe, is_finite, read_detections
from amhr.errors import InputError

IMAGE_SIZE = 512


@dataclass(frozen=True, eq=False)
class OwnDetector(Detector):
    """A model that is called as torchvision's are: a list of images in, a list of dicts out."""

    model: Any = field(repr=False)

    def _detect(self, image: Tensor) -> Detections:
        found = self.model([image.clone()])
        if not isinstance(found, list | tuple) or len(found) != 1:
            raise InputError(
                f"{self.name} returned {describe(found)} for a list of one image. "
                "Expected a list of one dict with boxes, labels and scores, as torchvision's detectors give."
            )
        return read_detections(found[0], True, self.name)

    def classes(self) -> int | None:
        return getattr(self.model, "object_classes", None)

    def blank_image(self) -> Tensor:
        *channels, height, width = getattr(self.model, "image_shape", (IMAGE_SIZE, IMAGE_SIZE))
        return torch.zeros(*channels or [3], height, width)


class OwnSplitDetector(OwnDetector, SplitDetector):
    """A model with `trunk` and `decode`, and perhaps `prepare`."""

    def _detect(self, image: Tensor) -> Detections:
        batch, tail = self.prepare(image)
        return tail(self._trunk(batch), 0)

    def trunk(self) -> nn.Module:
        return Trunk(self.model, self._trunk)

    def _trunk(self, batch: Tensor) -> Sequence[Tensor]:
        outputs = self.model.trunk(batch)
        if not isinstance(outputs, list | tuple) or not all(isinstance(each, Tensor) for each in outputs):
            raise InputError(f"{self.name}.trunk returned {describe(outputs)}. Expected a tuple of tensors.")
        return outputs

    def prepare(self, image: Tensor) -> tuple[Tensor, Tail]:
        with self.blamed():
            batch = self.model.prepare(image.clone()) if hasattr(self.model, "prepare") else image.clone()[None]
        if not isinstance(batch, Tensor) or batch.ndim != 4 or len(batch) != 1:
            raise InputError(f"{self.name}.prepare returned {describe(batch)}. Expected a tensor [1, C, H, W].")

        def tail(outputs: Sequence[Tensor], floor: float) -> Detections:
            finite = is_finite(outputs)
            with self.blamed():
                found = self.model.decode(tuple(outputs), tuple(image.shape[-2:]))
            return read_detections(found, finite, f"{self.name}.decode")

        return batch, tail
