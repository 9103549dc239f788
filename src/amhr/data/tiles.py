"""Cut scenes into overlapping tiles with their boxes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from amhr.data.boxes import Boxes
from amhr.data.dataset import Dataset, Sample, Tile
from amhr.data.scene_store import SceneStore

MIN_TILE = 32
OVERLAP = 0.2
COUNTED_SHARE = 0.7
"""A box counts in a tile that holds this much of it, as in DOTA's toolkit, and in the tile that holds the most."""


def tiled(data: Dataset, size: int) -> Dataset:
    """A scene's tiles stay in its split."""
    return data.remade(partial(_tiles, size=size, store=SceneStore()))


def _tiles(scene: Sample, size: int, store: SceneStore) -> Iterator[Sample]:
    height, width = scene.shape()
    if max(height, width) <= size:
        yield scene
        return
    rows, columns = _spans(height, size), _spans(width, size)
    down, across = _shares(scene.objects.xyxy[:, 1::2], rows), _shares(scene.objects.xyxy[:, ::2], columns)
    best_row, best_column = down.argmax(0), across.argmax(0)
    for row, (top, bottom) in enumerate(rows.tolist()):
        near = np.flatnonzero(down[row])
        objects = scene.objects[near]
        for column, (left, right) in enumerate(columns.tolist()):
            share = down[row, near] * across[column, near]
            counts = (share >= COUNTED_SHARE) | ((best_row[near] == row) & (best_column[near] == column))
            window = left, top, right, bottom
            yield replace(
                scene,
                name=f"{scene.name}@{right - left}x{bottom - top}+{left}+{top}",
                objects=_inside(objects[counts], *window),
                ignored=_inside(scene.ignored.plus(objects[~counts & (share > 0)], region=True), *window),
                tile=Tile(slice(top, bottom), slice(left, right), store),
            )


def _spans(length: int, size: int) -> np.ndarray:
    """Return [T, 2] starts and stops. The last tile is moved back to end at the edge, so that none is padded."""
    last = max(length - size, 0)
    starts = np.array([*range(0, last, size - int(OVERLAP * size)), last])
    return np.stack([starts, starts + min(size, length)], 1)


def _shares(extents: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return [T, N]: how much of each extent [N, 2] lies in each span, of what lies in the scene."""
    low, high = extents.clip(0, spans.max()).T
    return (np.minimum(high, spans[:, 1:]) - np.maximum(low, spans[:, :1])).clip(min=0) / (high - low)


def _inside[B: Boxes](boxes: B, left: int, top: int, right: int, bottom: int) -> B:
    xyxy = (boxes.xyxy - [left, top] * 2).clip(0, [right - left, bottom - top] * 2).astype(np.float32)
    return replace(boxes, xyxy=xyxy)[(xyxy[:, 2:] > xyxy[:, :2]).all(1)]
