"""A small detector of each family, with random weights that report boxes in the synthetic scenes."""

from functools import partial
from importlib.util import find_spec

import pytest
import torch
from torch import nn
from torchvision.models import resnet18
from torchvision.models.detection import FCOS, FasterRCNN, RetinaNet, ssdlite320_mobilenet_v3_large
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, FastRCNNPredictor
from torchvision.ops import MultiScaleRoIAlign

import amhr
from tests.detectors.test_huggingface import save_tiny_detr
from tests.detectors.test_ultralytics import small_yolo

SIZES = {"min_size": 96, "max_size": 160}


def pyramid():
    return BackboneWithFPN(resnet18(), {"layer1": "0", "layer2": "1"}, [64, 128], out_channels=32)


def anchors(ratios=(0.5, 1, 2)):
    return AnchorGenerator(((16,), (32,), (64,)), (ratios,) * 3)


def fitted(model, scenes):
    """Fit the batch norms to the scenes, as training would."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.constant_(module.weight, 0.5)
    with torch.no_grad():
        batch, _ = model.eval().transform([sample.image() for sample in scenes.train[:4]])
        model.backbone.train()(batch.tensors)
    return model.eval()


def one_stage(family, ratios, gain, scenes):
    model = family(pyramid(), 4, anchor_generator=anchors(ratios), detections_per_img=20, **SIZES)
    for conv in model.head.modules():
        if isinstance(conv, nn.Conv2d):
            nn.init.normal_(conv.weight, std=0.04)
    model.head.classification_head.cls_logits.weight.data *= gain
    return fitted(model, scenes)


def ssdlite(scenes):
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4, detections_per_img=20)
    for level in model.head.classification_head.module_list:
        level[1].weight.data *= 50
    return fitted(model, scenes)


def faster_rcnn(scenes):
    model = FasterRCNN(
        pyramid(),
        rpn_anchor_generator=anchors(),
        rpn_post_nms_top_n_test=30,
        box_roi_pool=MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=32, canonical_level=3),
        box_head=FastRCNNConvFCHead((32, 3, 3), [16], [32], norm_layer=nn.BatchNorm2d),
        box_predictor=FastRCNNPredictor(32, 4),
        **SIZES,
    )
    model.roi_heads.box_predictor.cls_score.weight.data *= 6
    model.rpn.head.cls_logits.weight.data *= 50
    return fitted(model, scenes)


def require(library):
    # Importing it here would come before amhr has turned off its network use.
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")


def yolo(name, scenes):
    require("ultralytics")
    return small_yolo(name, scenes)


def build(family, scenes, folder):
    torch.manual_seed(0)
    if family == "detr":
        require("transformers")
        return amhr.load_detector(f"hf:{save_tiny_detr(folder)}")
    return amhr.load_detector(BUILDERS[family](scenes))


BUILDERS = {
    "ssdlite": ssdlite,
    "retinanet": partial(one_stage, RetinaNet, (0.5, 1, 2), 60),
    "fcos": partial(one_stage, FCOS, (1,), 5),
    "faster-rcnn": faster_rcnn,
    "yolov8": partial(yolo, "yolov8n.yaml"),
    "yolo11": partial(yolo, "yolo11n.yaml"),
}
FAMILIES = [*BUILDERS, "detr"]
