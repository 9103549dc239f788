"""The reference SSD and NWPU VHR-10, found through AMHR_REFERENCE_DIR."""

import os
import sys
from pathlib import Path

import amhr
from amhr.data.dataset import Dataset
from amhr.detectors.detector import Detector

MODEL = "torchvision:ssd300_vgg16"
VGG16_LAYERS = ["backbone.features.*", "backbone.extra.0.[135]"]
"""The 13 convolutions of VGG16."""
VGG_LAYERS = ["backbone.features.*", "backbone.extra.0.*"]
"""Those 13, and the two that SSD makes from VGG's first fully connected layers."""


def paths() -> tuple[Path, Path]:
    """Return the weights file and the dataset folder."""
    if "AMHR_REFERENCE_DIR" not in os.environ:
        sys.exit("Set AMHR_REFERENCE_DIR to a folder with models/ssd300_vgg16.safetensors and data/nwpu-vhr10.")
    root = Path(os.environ["AMHR_REFERENCE_DIR"])
    return root / "models/ssd300_vgg16.safetensors", root / "data/nwpu-vhr10"


def load() -> tuple[Detector, Dataset]:
    weights, data = paths()
    return amhr.load_detector(MODEL, weights=weights), amhr.load_dataset(data)
