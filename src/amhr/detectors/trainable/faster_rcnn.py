"""torchvision's Faster R-CNN with a feature pyramid, on a VGG or a ResNet."""

from typing import Any

from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign

from amhr.detectors.trainable.blueprint import Blueprint

_LONGER_SIDE = 2
_POOLED, _CHANNELS, _HIDDEN = 7, 128, 512
_TRAINED_ROIS = 192


def faster_rcnn_vgg(network: Any, blueprint: Blueprint) -> FasterRCNN:
    """The first Faster R-CNN read only the last map, whose stride of 16 is too coarse for overhead objects."""
    poolings = [number for number, layer in enumerate(network.features) if isinstance(layer, nn.MaxPool2d)]
    levels = {str(pooling - 1): str(number) for number, pooling in enumerate(poolings[-2:])}
    # Nothing in a VGG keeps its maps to a scale, so the pyramid does.
    body = BackboneWithFPN(network.features, levels, [512, 512], _CHANNELS, norm_layer=nn.BatchNorm2d)
    return _faster_rcnn(body, blueprint, [(24, 36), (56, 84), (128, 200)], list(levels.values()), iou=0.5)


def faster_rcnn_resnet(network: Any, blueprint: Blueprint) -> FasterRCNN:
    stages = network.feature_info[-3:]
    levels = {stage["module"]: str(number) for number, stage in enumerate(stages)}
    body = BackboneWithFPN(network, levels, [stage["num_chs"] for stage in stages], _CHANNELS)
    return _faster_rcnn(body, blueprint, [(28,), (56,), (112,), (224,)], list(levels.values()))


def _faster_rcnn(
    body: Any, blueprint: Blueprint, anchors: list[tuple[int, ...]], pooled: list[str], iou: float = 0.7
) -> FasterRCNN:
    return FasterRCNN(
        body,
        min_size=blueprint.size,
        max_size=_LONGER_SIDE * blueprint.size,
        image_mean=list(blueprint.mean),
        image_std=list(blueprint.std),
        rpn_anchor_generator=AnchorGenerator(tuple(anchors), ((0.5, 1.0, 2.0),) * len(anchors)),
        rpn_fg_iou_thresh=iou,
        rpn_pre_nms_top_n_train=1000,
        rpn_post_nms_top_n_train=500,
        rpn_post_nms_top_n_test=300,
        # Overhead objects are small, so at the usual scale the finest level would pool nearly all of them.
        box_roi_pool=MultiScaleRoIAlign(pooled, _POOLED, 2, canonical_scale=64),
        box_head=TwoMLPHead(body.out_channels * _POOLED**2, _HIDDEN),
        box_predictor=FastRCNNPredictor(_HIDDEN, len(blueprint.classes) + 1),
        box_batch_size_per_image=min(_TRAINED_ROIS, blueprint.size // 2),
    )


def zoom(height: int, width: int, size: int) -> tuple[float, float]:
    factor = size * min(1 / min(height, width), _LONGER_SIDE / max(height, width))
    return factor, factor
