"""Check the boxes that a reader found, and attach them to their images."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from amhr.data.boxes import NONE_IGNORED, Boxes, Ignored
from amhr.data.dataset import Sample, Samples
from amhr.data.folders import short_names
from amhr.data.images import read_header
from amhr.errors import InputError

Corners = tuple[float, float, float, float]

_FARTHEST = 1e9


class Label[K](NamedTuple):
    """`kind` is the class as the format gives it: a name or a number."""

    corners: Corners
    kind: K
    place: str
    role: Literal["object", "difficult", "crowd"] = "object"


def numbers(words: Sequence[str], place: str) -> list[float]:
    try:
        values = [float(word) for word in words]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        raise InputError(f"{place}: expected numbers such as 12.5, and found {' '.join(words)!r:.80}. Correct them.")
    return values


def enclosing(points: Sequence[float]) -> Corners:
    """Return the upright box around x1, y1, x2, y2 and so on."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def labelled_samples[K](labels: Mapping[Path, Sequence[Label[K]]], numbering: Mapping[K, int]) -> Samples:
    """Published datasets hold a few boxes without area, which no detection can match. They are ignored, aloud."""
    samples, void = [], []
    for name, (path, found) in zip(short_names(list(labels)), labels.items(), strict=True):
        header = read_header(path, path)
        counted, others, regions = [], [], []
        for (x1, y1, x2, y2), kind, place, role in found:
            if not (-_FARTHEST < x1 <= x2 < _FARTHEST and -_FARTHEST < y1 <= y2 < _FARTHEST):
                raise InputError(
                    f"{place}: no box runs from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}). "
                    "Give pixels, with a width and a height that are not negative."
                )
            has_area = min(x2, header.width) - max(x1, 0) > 0.01 and min(y2, header.height) - max(y1, 0) > 0.01
            if role == "object" and has_area:
                counted.append((x1, y1, x2, y2, numbering[kind]))
            else:
                others.append((x1, y1, x2, y2, numbering[kind]))
                regions.append(role == "crowd")
                void += [] if has_area else [place]
        ignored = Ignored.of(Boxes.labelled(others), np.array(regions)) if others else NONE_IGNORED
        samples.append(Sample(name, path, Boxes.labelled(counted), ignored))
    if void:
        logging.getLogger("amhr").warning(
            "%s", f"{void[0]}: the box has no area inside its image. Such boxes are ignored: {len(void):,} in all."
        )
    return tuple(samples)
