"""The eight architectures by name, with what training must know of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from amhr.detectors.identity import structure
from amhr.detectors.trainable import faster_rcnn, ssd, yolov3
from amhr.detectors.trainable.backbones import RANDOM, backbone
from amhr.detectors.trainable.blueprint import Blueprint
from amhr.errors import InputError, suggestion

Zoom = Callable[[int, int, int], tuple[float, float]]
"""From an image's height and width and the model's size to the factors by which the model resizes the two."""


@dataclass(frozen=True)
class Architecture:
    """`backbone` is timm's name, and `late` its first module that a CPU trains.

    `rate` is the learning rate of new layers, and the backbone gets one of the two shares of it, by its weights.
    """

    build: Callable[[Any, Blueprint], nn.Module]
    zoom: Zoom
    backbone: str
    late: str
    size: int
    rate: float
    pretrained_share: float = 0.3
    random_share: float = 1.0


_RCNN_VGG = faster_rcnn.faster_rcnn_vgg, faster_rcnn.zoom
_RCNN_RESNET = faster_rcnn.faster_rcnn_resnet, faster_rcnn.zoom

CATALOGUE = {
    "yolov3-darknet53": Architecture(yolov3.YoloV3, yolov3.zoom, "darknet53.c2ns_in1k", "stages.3", 416, 5e-4),
    "ssd-vgg16": Architecture(ssd.ssd_vgg, ssd.zoom, "vgg16.tv_in1k", "features.17", 300, 2e-4),
    "ssd-vgg19": Architecture(ssd.ssd_vgg, ssd.zoom, "vgg19.tv_in1k", "features.19", 300, 2e-4),
    "ssd-mobilenetv2": Architecture(ssd.ssd_mobilenet, ssd.zoom, "mobilenetv2_100.ra_in1k", "blocks.2", 512, 6e-4, 0.7),
    "faster-rcnn-vgg16": Architecture(*_RCNN_VGG, "vgg16.tv_in1k", "features.17", 448, 1e-3, 0.06, 0.2),
    "faster-rcnn-vgg19": Architecture(*_RCNN_VGG, "vgg19.tv_in1k", "features.19", 448, 1e-3, 0.06, 0.2),
    "faster-rcnn-resnet34": Architecture(*_RCNN_RESNET, "resnet34.tv_in1k", "layer3", 448, 3e-4),
    "faster-rcnn-resnet50": Architecture(*_RCNN_RESNET, "resnet50.a1_in1k", "layer3", 448, 3e-4),
}


def architecture(name: str) -> Architecture:
    if name not in CATALOGUE:
        raise InputError(
            f"No architecture is called {name!r:.80}.{suggestion(name, CATALOGUE)} amhr trains {', '.join(CATALOGUE)}."
        )
    return CATALOGUE[name]


def assemble(blueprint: Blueprint, network: Any) -> nn.Module:
    """Build the detector around a backbone, whose layers it shares. It carries its blueprint through every copy."""
    model: Any = architecture(blueprint.architecture).build(network, blueprint)
    model.blueprint, model.class_names = blueprint, blueprint.classes
    return model.eval()


def blank(blueprint: Blueprint) -> nn.Module:
    """Build the detector with its weights still to be loaded."""
    name = architecture(blueprint.architecture).backbone
    with torch.device("meta"):
        return assemble(blueprint, backbone(name, len(blueprint.mean), RANDOM))


def blueprint_of(model: nn.Module) -> Blueprint | None:
    """Return the blueprint that builds exactly this model, unless it has none or has been altered since."""
    blueprint = getattr(model, "blueprint", None)
    return blueprint if isinstance(blueprint, Blueprint) and structure(blank(blueprint)) == structure(model) else None
