"""Detect objects with a whole detector from `amhr export`: `python run_onnx.py detector.onnx scene.jpg`.

It needs onnxruntime, numpy and pillow, and nothing of amhr.
"""

import os
import sys

import numpy as np
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it must be set before the import

import onnxruntime

THRESHOLD = 0.3


def read_image(path):
    """Return RGB in [0, 1], shaped [1, 3, height, width]. The file itself scales, normalises and pads it."""
    image = Image.open(path)
    if image.mode.startswith("I;16"):  # a conversion to RGB would clip these at 255
        return np.tile(np.asarray(image, np.float32) / 65535, (1, 3, 1, 1))
    return np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1)[None] / 255


def detect(session, path):
    """Return boxes as x1, y1, x2, y2 in the image's pixels, with their classes and scores. NMS is done."""
    boxes, labels, scores = session.run(["boxes", "labels", "scores"], {"image": read_image(path)})
    sure = scores >= THRESHOLD
    return boxes[sure], labels[sure], scores[sure]


if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    for box, label, score in zip(*detect(session, sys.argv[2]), strict=True):
        print(label, f"{score:.3f}", *(f"{corner:.1f}" for corner in box))
