"""The reference detectors and NWPU VHR-10, found through AMHR_REFERENCE_DIR."""

import os
import sys
from pathlib import Path

import pyarrow as pa

import amhr
from amhr.data.dataset import Dataset
from amhr.detectors.detector import Detector

VGG16_LAYERS = ["backbone.features.*", "backbone.extra.0.[135]"]
"""The 13 convolutions of VGG16."""
VGG_LAYERS = ["backbone.features.*", "backbone.extra.0.*"]
"""Those 13, and the two that SSD makes from VGG's first fully connected layers."""


def root() -> Path:
    if "AMHR_REFERENCE_DIR" not in os.environ:
        sys.exit("Set AMHR_REFERENCE_DIR to a folder with the reference detectors in models/, and data/nwpu-vhr10.")
    return Path(os.environ["AMHR_REFERENCE_DIR"])


def source(name: str) -> tuple[str, Path | None]:
    """Return the MODEL and the weights of `ssd` or `frcnn`."""
    if name == "ssd":
        return "torchvision:ssd300_vgg16", root() / "models/ssd300_vgg16.safetensors"
    return f"{root() / 'models/frcnn_resnet34.py'}:build", None


def arguments(name: str) -> list[object]:
    model, weights = source(name)
    return [model, root() / "data/nwpu-vhr10", *(["--weights", weights] if weights else [])]


def load(name: str) -> tuple[Detector, Dataset]:
    model, weights = source(name)
    return amhr.load_detector(model, weights=weights), amhr.load_dataset(root() / "data/nwpu-vhr10")


def require_same_faults(one: pa.Table, other: pa.Table) -> None:
    where = ["trial", "image", "site", "layer", "call", "parameter", "index", "bit"]
    assert one.select(where).equals(other.select(where)), "the two runs had different faults"
