"""The architectures that amhr can build from a name alone."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torchvision.models import get_model

from amhr.data.load import DEMO
from amhr.detectors.demo import demo_ssd
from amhr.detectors.detector import Detector, structure
from amhr.errors import InputError, suggestion


def _torchvision(name: str, classes: int) -> nn.Module:
    return get_model(name, weights=None, weights_backbone=None, num_classes=classes)


ARCHITECTURES: dict[str, Callable[[int], nn.Module]] = {
    "torchvision:ssd300_vgg16": partial(_torchvision, "ssd300_vgg16"),
    "torchvision:ssdlite320_mobilenet_v3_large": partial(_torchvision, "ssdlite320_mobilenet_v3_large"),
    DEMO: demo_ssd,
}


def require_known(name: str) -> None:
    if name not in ARCHITECTURES:
        raise InputError(
            f"amhr cannot build {name!r}.{suggestion(name, ARCHITECTURES)} It knows {', '.join(ARCHITECTURES)}."
        )


def skeleton(name: str, classes: int) -> nn.Module:
    """Build an architecture whose weights are still to be loaded. `classes` leaves out the background."""
    require_known(name)
    with torch.device("meta"):  # initialising VGG's weights would take seconds
        return ARCHITECTURES[name](classes + 1).eval()


def count_classes(state: Mapping[str, Tensor], place: object) -> int:
    """Read the number of classes, without the background, from an SSD's weights."""

    def first_level_outputs(head: str) -> int:
        prefix = f"head.{head}.module_list.0."
        for key in (f"{prefix}bias", f"{prefix}1.bias"):
            if key in state:
                return state[key].numel()
        raise InputError(f"{place} has no {prefix}bias, so it is not a torchvision SSD. Check which model it is for.")

    anchors = max(first_level_outputs("regression_head") // 4, 1)
    return first_level_outputs("classification_head") // anchors - 1


def recognise(detector: Detector) -> str | None:
    """Return the name that builds exactly this architecture, if there is one."""
    classes, described = detector.classes(), structure(detector.model)
    return next((name for name in ARCHITECTURES if structure(skeleton(name, classes)) == described), None)
