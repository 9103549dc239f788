"""Tell whether two models are the same."""

import hashlib

import torch
from torch import nn

from amhr.detectors.yolo import image_size

# What a module remembers of the images that it has seen, or of the file that it came from: (class name, attribute).
_CACHES = {
    ("MultiScaleRoIAlign", "scales"),
    ("Detect", "shape"),
    ("v10Detect", "shape"),
    ("DetectionModel", "pt_path"),
    ("DetectionModel", "yaml"),
}
_INCIDENTAL = ("training", "name_or_path")
# torchvision's RPN keeps its proposal counts in private attributes, and a YOLO head its choice of branch.
_PRIVATE_SETTINGS = ("_nms_top_n", "_end2end")


def structure(model: nn.Module) -> list[str]:
    """Describe all but the weights: each module's type and plain settings, such as strides and NMS thresholds."""
    return [f"{path} {type(module).__name__} {_settings(module)}" for path, module in model.named_modules()]


def fingerprint_model(model: nn.Module) -> str:
    digest = hashlib.sha256("\n".join(structure(model)).encode())
    for name, tensor in model.state_dict().items():
        digest.update(f"{name} {tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _settings(owner: object) -> list[tuple[str, object]]:
    settings: list[tuple[str, object]] = []
    for key, value in sorted(vars(owner).items()):
        if key == "box_coder":  # torchvision's is not a module
            settings.append((key, _settings(value)))
        elif key == "image_processor" and hasattr(value, "to_json_string"):
            settings.append((key, value.to_json_string()))
        elif key == "args" and type(owner).__module__.startswith("ultralytics."):
            settings.append((key, image_size(value)))
        elif (key[0] != "_" or key.endswith(_PRIVATE_SETTINGS)) and key not in _INCIDENTAL and _is_plain(value):
            settings += [] if (type(owner).__name__, key) in _CACHES else [(key, value)]
    return settings


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return _is_plain(list(value.items()))
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str)
