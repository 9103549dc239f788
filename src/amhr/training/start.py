"""The model that training starts from, fitted to the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from torch import nn

from amhr.data.dataset import Sample
from amhr.detectors.trainable.backbones import RANDOM, backbone
from amhr.detectors.trainable.blueprint import MIN_SIZE, Blueprint
from amhr.detectors.trainable.catalogue import architecture, assemble

_LEAST_STD = 1e-5


@dataclass(frozen=True)
class Start:
    """`slower` gives the backbone its share of the learning rate. Its `early` modules can stay as they are."""

    model: nn.Module
    slower: dict[nn.Module, float]
    early: list[nn.Module]


def blueprint_for(name: str, classes: Sequence[str], samples: Sequence[Sample], size: int | None) -> Blueprint:
    """Measure each band, since a 16-bit image may use a small part of its range. Small images are not enlarged."""
    moments = []
    for sample in samples:
        variance, mean = torch.var_mean(sample.image(), (1, 2), correction=0)
        moments.append(torch.stack([mean, variance]).double())
    means, variances = torch.stack(moments, 1)
    std = (variances.mean(0) + means.var(0, correction=0)).sqrt().clamp(min=_LEAST_STD)
    usual = max(int(np.median([min(sample.shape()) for sample in samples])), MIN_SIZE)
    return Blueprint.checked(
        architecture=name,
        classes=tuple(classes),
        size=size or min(architecture(name).size, usual),
        mean=_rounded(means.mean(0)),
        std=_rounded(std),
    )


def _rounded(values: torch.Tensor) -> tuple[float, ...]:
    """Drop the digits that depend on the order of a sum, so that a run resumes with any number of threads."""
    return tuple(float(f"{value:.3g}") for value in values.tolist())


def start(blueprint: Blueprint, weights: str) -> Start:
    kind = architecture(blueprint.architecture)
    network = backbone(kind.backbone, len(blueprint.mean), weights)
    model = assemble(blueprint, network)
    if weights == RANDOM:
        return Start(model, {network: kind.random_share}, [])
    before = takewhile(lambda named: named[0] != kind.late, network.named_modules())
    early = [module for path, module in before if path and not kind.late.startswith(f"{path}.")]
    # ImageNet's first layer knows colour and grey. It has to learn what any other band means.
    return Start(model, {network: kind.pretrained_share}, early if len(blueprint.mean) in (1, 3) else [])
