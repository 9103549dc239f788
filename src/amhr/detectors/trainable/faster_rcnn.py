"""torchvision's Faster R-CNN on a VGG, as first published, or on a ResNet with a feature pyramid."""

from typing import Any

from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign

from amhr.detectors.trainable.blueprint import Blueprint

_LONGER_SIDE = 2
_POOLED, _PYRAMID, _HIDDEN = 7, 128, 512


def faster_rcnn_vgg(network: Any, blueprint: Blueprint) -> FasterRCNN:
    body = network.features[:-1]  # the last pooling would leave a stride of 32
    body.out_channels = 512
    return _faster_rcnn(body, blueprint, [(24, 48, 96, 192)], ["0"])


def faster_rcnn_resnet(network: Any, blueprint: Blueprint) -> FasterRCNN:
    stages = network.feature_info[-3:]
    levels = {stage["module"]: str(number) for number, stage in enumerate(stages)}
    body = BackboneWithFPN(network, levels, [stage["num_chs"] for stage in stages], _PYRAMID)
    return _faster_rcnn(body, blueprint, [(28,), (56,), (112,), (224,)], list(levels.values()))


def _faster_rcnn(body: Any, blueprint: Blueprint, anchors: list[tuple[int, ...]], pooled: list[str]) -> FasterRCNN:
    return FasterRCNN(
        body,
        min_size=blueprint.size,
        max_size=_LONGER_SIDE * blueprint.size,
        image_mean=list(blueprint.mean),
        image_std=list(blueprint.std),
        rpn_anchor_generator=AnchorGenerator(tuple(anchors), ((0.5, 1.0, 2.0),) * len(anchors)),
        rpn_pre_nms_top_n_train=1000,
        rpn_post_nms_top_n_train=500,
        rpn_post_nms_top_n_test=300,
        # Overhead objects are small, so at the usual scale the finest level would pool nearly all of them.
        box_roi_pool=MultiScaleRoIAlign(pooled, _POOLED, 2, canonical_scale=64),
        box_head=TwoMLPHead(body.out_channels * _POOLED**2, _HIDDEN),
        box_predictor=FastRCNNPredictor(_HIDDEN, len(blueprint.classes) + 1),
        box_batch_size_per_image=192,
    )


def zoom(height: int, width: int, size: int) -> tuple[float, float]:
    factor = size * min(1 / min(height, width), _LONGER_SIDE / max(height, width))
    return factor, factor
