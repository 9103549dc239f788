"""Find the adapter for a model."""

import sys

import torch
from torch import nn
from torchvision.models.detection import FCOS, FasterRCNN, RetinaNet
from torchvision.models.detection.ssd import SSD

from amhr.detectors.detector import Detector
from amhr.detectors.huggingface import adapt_huggingface
from amhr.detectors.one_stage import FcosDetector, RetinaDetector, SsdDetector
from amhr.detectors.own import OwnDetector, OwnSplitDetector
from amhr.detectors.two_stage import RcnnDetector
from amhr.detectors.yolo import adapt_yolo, unwrap_yolo
from amhr.errors import InputError

_TORCHVISION = {SSD: SsdDetector, RetinaNet: RetinaDetector, FCOS: FcosDetector, FasterRCNN: RcnnDetector}


def as_detector(model: object, name: str | None = None) -> Detector:
    """Wrap a model without copying or changing it."""
    if isinstance(model, Detector):
        return model
    if not isinstance(model, nn.Module):
        raise InputError(f"Expected a detector or an nn.Module, and got {type(model).__name__}. Use load_detector.")
    name = name or type(model).__name__
    require_float32_on_cpu(model, name)
    return adapt(model, name)


def adapt(model: nn.Module, name: str) -> Detector:
    """Choose the adapter, whatever state the weights are in."""
    for family, adapter in _TORCHVISION.items():
        if isinstance(model, family):
            return adapter(model, name)
    if _is_a(model, "ultralytics.engine.model", "Model"):
        model = unwrap_yolo(model, name)
    if hasattr(model, "trunk") and hasattr(model, "decode"):
        return OwnSplitDetector(model, name)
    if _is_a(model, "ultralytics.nn.tasks", "BaseModel"):
        return adapt_yolo(model, name)
    if _is_a(model, "transformers.modeling_utils", "PreTrainedModel"):
        return adapt_huggingface(model, name)
    return OwnDetector(model, name)


def _is_a(model: nn.Module, module: str, name: str) -> bool:
    """Test for a class of an optional library without importing it: no instance exists before its import."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


def require_float32_on_cpu(model: nn.Module, name: str) -> None:
    for key, tensor in model.state_dict().items():
        if not isinstance(tensor, torch.Tensor) or tensor.is_quantized or tensor.dtype is torch.int8:
            raise InputError(
                f"{name} is already quantised ({key}). Give the float32 model that it was made from, with --dtype int8."
            )
        if tensor.device.type != "cpu" or (tensor.is_floating_point() and tensor.dtype != torch.float32):
            raise InputError(
                f"{name} holds {key} as {tensor.dtype} on {tensor.device}, and amhr starts from float32 on the CPU. "
                "Give model.float().cpu(), and choose the number format with --dtype."
            )
