"""Tell whether two models are the same."""

import hashlib

import torch
from torch import nn

# What a module remembers of the images that it has seen: (class name, attribute).
_CACHES = {("MultiScaleRoIAlign", "scales")}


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
        # torchvision's RPN keeps its proposal counts in private attributes.
        elif (key[0] != "_" or key.endswith("_nms_top_n")) and key != "training" and _is_plain(value):
            settings += [] if (type(owner).__name__, key) in _CACHES else [(key, value)]
    return settings


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return _is_plain(list(value.items()))
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str)
