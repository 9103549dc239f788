"""Training images for overhead scenes: windows around objects, turned any way up and laid side by side.

Most of such a scene is empty ground, so a mosaic shows several times as many objects as a whole image of its size.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from amhr.data.dataset import Sample
from amhr.detectors.trainable.catalogue import Zoom

Example = tuple[Tensor, dict[str, Tensor]]
"""An image [C, H, W], and its boxes and labels as torchvision's detectors take them."""

WINDOW = 256
AIMED_SHARE = 0.8
LEAST_VISIBLE = 0.5
ZOOM_RANGE = 1.3
LIGHT_RANGE = 1.3
TINT_RANGE = 1.08


@dataclass(frozen=True)
class Window:
    """Where to look: at `aim` (x1, y1, x2, y2) in the sample, or anywhere."""

    sample: Sample
    aim: np.ndarray | None
    factors: np.ndarray = field(repr=False)
    """The enlargement along x and y."""

    @property
    def sides(self) -> np.ndarray:
        """The width and height that the aim will have."""
        return np.zeros(2) if self.aim is None else (self.aim[2:] - self.aim[:2]) * self.factors


class Mosaics:
    """Square images of the model's own `size`, which it therefore does not resize. Each depends on its seed alone."""

    def __init__(self, samples: Sequence[Sample], size: int, zoom: Zoom) -> None:
        self._samples, self._size, self._zoom = samples, size, zoom
        self._holders: dict[int, list[Sample]] = defaultdict(list)
        for sample in samples:
            for label in np.unique(sample.objects.labels):
                self._holders[int(label)].append(sample)
        # mAP counts every class alike, but a class with a few images would be learnt by heart at an equal share.
        weights = np.sqrt([len(holders) for holders in self._holders.values()])
        self._labels, self._shares = list(self._holders), weights / weights.sum()

    def draw(self, seed: Sequence[int]) -> Example:
        rng = np.random.default_rng(seed)
        cells = [(x, y, x2 - x, y2 - y) for y, y2 in self._spans(rng) for x, x2 in self._spans(rng)]
        cells.sort(key=lambda cell: min(cell[2:]))
        windows = sorted((self._window(rng) for _ in cells), key=lambda window: window.sides.prod())
        largest = windows[-1].sides
        if largest.clip(max=min(cells[-1][2:])).prod() < LEAST_VISIBLE * largest.prod():
            cells, windows = [(0, 0, self._size, self._size)], windows[-1:]  # or it would never be learnt
        pieces = [_turned(window, cell[2:], rng) for window, cell in zip(windows, cells, strict=True)]
        image = torch.empty(len(pieces[0][0]), self._size, self._size)
        for (x, y, width, height), (pixels, rows) in zip(cells, pieces, strict=True):
            image[:, y : y + height, x : x + width] = _relit(pixels, rng)
            rows[:, :4] += (x, y, x, y)
        table = torch.from_numpy(np.concatenate([rows for _, rows in pieces]))
        return image, {"boxes": table[:, :4].float(), "labels": table[:, 4].long()}

    def _spans(self, rng: np.random.Generator) -> list[tuple[int, int]]:
        """Cut a side into uneven parts, so that large objects find a cell that holds them."""
        # SSD learns background only from images that hold an object too, so empty windows must share one.
        count = max(round(self._size / WINDOW), 2)
        cuts = (np.arange(1, count) + rng.uniform(-0.3, 0.3, count - 1)) * self._size / count
        edges = [0, *cuts.astype(int).tolist(), self._size]
        return list(pairwise(edges))

    def _window(self, rng: np.random.Generator) -> Window:
        if rng.random() < AIMED_SHARE:
            label = int(rng.choice(self._labels, p=self._shares))
            sample = self._holders[label][rng.integers(len(self._holders[label]))]
            aim = rng.choice(sample.objects.xyxy[sample.objects.labels == label])
        else:
            sample, aim = self._samples[int(rng.integers(len(self._samples)))], None
        factors = np.array(self._zoom(*sample.shape(), self._size)[::-1])
        return Window(sample, aim, factors * _around_one(ZOOM_RANGE, rng))


def _turned(window: Window, sides: Sequence[int], rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
    """Cut the window out in one of its eight flips and quarter turns, which all keep boxes exact."""
    transposed, mirrored, upended = rng.random(3) < 0.5
    pixels, rows = _cut(window, np.array(sides[::-1] if transposed else sides), rng)
    if transposed:
        pixels, rows = pixels.transpose(1, 2), rows[:, [1, 0, 3, 2, 4]]
    for axis in np.flatnonzero([mirrored, upended]).tolist():
        pixels = pixels.flip(2 - axis)
        rows[:, [axis, axis + 2]] = sides[axis] - rows[:, [axis + 2, axis]]
    return pixels, rows


def _cut(window: Window, sides: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
    """Return pixels of this width and height, and rows of x1, y1, x2, y2 and label."""
    image, objects = window.sample.image(), window.sample.objects
    span = np.maximum((sides / window.factors).round().astype(int), 1)
    room = np.array(image.shape[:0:-1]) - span
    ends = (np.zeros(2), room) if window.aim is None else (window.aim[2:] - span, window.aim[:2])
    # Where the image is smaller than the window it lies somewhere inside, on its own mean colour.
    corner = rng.uniform(np.minimum(*ends), np.maximum(*ends)).clip(room.clip(max=0), room.clip(min=0)).astype(int)
    (x, y), (x2, y2) = corner.clip(min=0), corner + span
    seen = image[:, y:y2, x:x2]
    pixels = seen.mean((1, 2), keepdim=True).repeat(1, span[1], span[0])
    pixels[:, y - corner[1] :, x - corner[0] :][:, : seen.shape[1], : seen.shape[2]] = seen
    pixels = F.interpolate(pixels[None], (int(sides[1]), int(sides[0])), mode="bilinear")[0]
    whole = (objects.xyxy - np.tile(corner, 2)) * np.tile(sides / span, 2)
    inside = whole.clip(0, np.tile(sides, 2))
    extent = inside[:, 2:] - inside[:, :2]
    kept = (extent.prod(1) >= LEAST_VISIBLE * (whole[:, 2:] - whole[:, :2]).prod(1)) & (extent.min(1) >= 1)
    return pixels, np.column_stack([inside, objects.labels])[kept]


def _relit(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Change contrast, brightness and each band's gain, by factors, so that any range of values is treated alike."""
    mean = pixels.mean()
    gains = [_around_one(TINT_RANGE, rng) for _ in pixels]
    contrasted = (pixels - mean) * _around_one(LIGHT_RANGE, rng) + mean
    return (contrasted * torch.tensor(gains)[:, None, None] * _around_one(LIGHT_RANGE, rng)).clamp_(0, 1)


def _around_one(most: float, rng: np.random.Generator) -> float:
    return float(most ** rng.uniform(-1, 1))
