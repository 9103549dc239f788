"""Find the adapter for a model."""

import torch
from torch import nn
from torchvision.models.detection.ssd import SSD

from amhr.detectors.detector import Detector
from amhr.detectors.ssd import SsdDetector
from amhr.errors import InputError


def as_detector(model: object, name: str | None = None) -> Detector:
    """Wrap a model without copying or changing it."""
    if isinstance(model, Detector):
        return model
    name = name or type(model).__name__
    if not isinstance(model, SSD):
        raise InputError(
            f"Expected a torchvision SSD, with any backbone, and got {type(model).__name__}. "
            "amhr has no adapter for other detectors yet."
        )
    _require_float32_on_cpu(model, name)
    return SsdDetector(model, name)


def _require_float32_on_cpu(model: nn.Module, name: str) -> None:
    for key, tensor in model.state_dict().items():
        if not isinstance(tensor, torch.Tensor) or tensor.is_quantized:
            raise InputError(f"{name} is already quantised ({key}). Give the float32 model that it was made from.")
        if tensor.device.type != "cpu" or (tensor.is_floating_point() and tensor.dtype != torch.float32):
            raise InputError(
                f"{name} holds {key} as {tensor.dtype} on {tensor.device}, and amhr runs float32 on the CPU. "
                "Give model.float().cpu()."
            )
