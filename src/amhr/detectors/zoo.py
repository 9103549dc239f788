"""The architectures that amhr can build from a name alone."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torchvision.models import get_model, mobilenet_v3_large
from torchvision.models.detection import ssdlite

from amhr.data.load import DEMO
from amhr.detectors.demo import demo_ssd
from amhr.detectors.detector import Detector
from amhr.detectors.identity import structure
from amhr.errors import InputError, suggestion

_SSDLITE = "torchvision:ssdlite320_mobilenet_v3_large"
_FULL_TAIL = f"{_SSDLITE}+full_tail"
_PRIME = 1009


def _torchvision(name: str, classes: int) -> nn.Module:
    return get_model(name, weights=None, weights_backbone=None, num_classes=classes)


def _ssdlite_with_full_tail(classes: int) -> nn.Module:
    """torchvision builds this wider network only when it downloads ImageNet weights, as fine-tuning recipes have it."""
    model = ARCHITECTURES[_SSDLITE](classes)
    norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    model.backbone = ssdlite.SSDLiteFeatureExtractorMobileNet(mobilenet_v3_large(norm_layer=norm).features, 13, norm)
    model.head = ssdlite.SSDLiteHead([672, 960, 512, 256, 256, 128], [6] * 6, classes, norm)
    return model


ARCHITECTURES: dict[str, Callable[[int], nn.Module]] = {
    DEMO: demo_ssd,
    **{
        f"torchvision:{name}": partial(_torchvision, name)
        for name in (
            "ssd300_vgg16",
            "ssdlite320_mobilenet_v3_large",
            "retinanet_resnet50_fpn",
            "retinanet_resnet50_fpn_v2",
            "fcos_resnet50_fpn",
            "fasterrcnn_resnet50_fpn",
            "fasterrcnn_resnet50_fpn_v2",
            "fasterrcnn_mobilenet_v3_large_fpn",
            "fasterrcnn_mobilenet_v3_large_320_fpn",
        )
    },
    _FULL_TAIL: _ssdlite_with_full_tail,
}


def require_known(name: str) -> None:
    if name not in ARCHITECTURES:
        names = [each for each in ARCHITECTURES if each != _FULL_TAIL]
        raise InputError(f"amhr cannot build {name!r}.{suggestion(name, names)} It knows {', '.join(names)}.")


def skeleton(name: str, classes: int) -> nn.Module:
    """Build an architecture whose weights are still to be loaded. `classes` leaves out the background."""
    require_known(name)
    with torch.device("meta"):  # initialising VGG's weights would take seconds
        return ARCHITECTURES[name](classes + 1).eval()


def skeleton_for(name: str, state: Mapping[str, Tensor], place: object) -> nn.Module:
    """Build an architecture with as many classes as these weights have."""
    if name == _SSDLITE and len(state.get("backbone.features.1.3.1.weight", ())) == 960:
        name = _FULL_TAIL
    # With a large prime for its classes, the tensors that count them stand out.
    for key, tensor in skeleton(name, _PRIME - 1).state_dict().items():
        if tensor.ndim == 1 and len(tensor) % _PRIME == 0:
            if key not in state:
                raise InputError(f"{place} has no {key}, so it is not a {name}. Check which model it is for.")
            return skeleton(name, max(state[key].numel() // (len(tensor) // _PRIME) - 1, 0))
    raise AssertionError(f"no tensor of {name} depends on its classes")


def recognise(detector: Detector) -> str | None:
    """Return the name that builds exactly this architecture, if there is one."""
    classes, described = detector.classes(), structure(detector.model)
    if classes is None or not type(detector.model).__module__.startswith("torchvision."):
        return None
    return next((name for name in ARCHITECTURES if structure(skeleton(name, classes)) == described), None)
