"""Synthetic overhead scenes for the demo: drawn shapes on drawn terrain, not satellite imagery."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw

from amhr.data.boxes import Boxes, iou
from amhr.data.dataset import Dataset, Sample

SIZE = 128
CLASSES = ("airplane", "ship", "storage tank")
DEMO_SCENES = 200
"""The demo uses the scenes numbered below this, and its detector is trained on later ones."""

_OVERSAMPLING = 2
_TERRAINS = np.array([(74, 98, 60), (138, 120, 88), (44, 72, 98), (104, 104, 106)])
_HALF_AIRPLANE = [(1, 0), (0.8, 0.12), (0.3, 0.12), (-0.15, 0.95), (-0.35, 0.95), (-0.15, 0.12), (-0.7, 0.1), (-1, 0.4)]
_HALF_SHIP = [(1, 0), (0.55, 0.26), (-0.9, 0.26), (-1, 0.16)]
_HALF_TANK = [(0.7 * np.cos(angle), 0.7 * np.sin(angle)) for angle in np.linspace(0, np.pi, 10)]
_OUTLINES = [np.concatenate([half, np.flipud(half) * (1, -1)]) for half in (_HALF_AIRPLANE, _HALF_SHIP, _HALF_TANK)]
_BUILDING = np.array([(0.8, 0.5), (-0.8, 0.5), (-0.8, -0.5), (0.8, -0.5)])


def synthetic_dataset() -> Dataset:
    samples = tuple(scene(number) for number in range(DEMO_SCENES))
    half = DEMO_SCENES // 2
    return Dataset("synthetic overhead scenes", CLASSES, samples, samples[:half], samples[half:], synthetic=True)


def scene(number: int) -> Sample:
    """Draw the scene with this number, the same each time."""
    rng = np.random.default_rng(number)
    canvas = _terrain(rng)
    pen = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(1, 5)):
        _draw(pen, _placed(_BUILDING, rng), rng.integers(70, 190) + rng.integers(-25, 25, 3))
    rows: list[list[float]] = []
    for _ in range(rng.integers(3, 8)):
        kind = int(rng.integers(len(CLASSES)))
        outline = _placed(_OUTLINES[kind], rng)
        row = [*outline.min(0), *outline.max(0), kind + 1]
        if not iou(Boxes.labelled([row]), Boxes.labelled(rows)).any():
            _draw(pen, outline, rng.integers(150, 240) + rng.integers(-15, 15, 3))
            rows.append(row)
    pixels = np.asarray(canvas.reduce(_OVERSAMPLING)) + rng.normal(0, 5, (SIZE, SIZE, 3))
    encoded = BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(encoded, "bmp")
    return Sample(f"synthetic-{number:04}.bmp", encoded.getvalue(), Boxes.labelled(rows))


def _terrain(rng: np.random.Generator) -> Image.Image:
    side = SIZE * _OVERSAMPLING
    patches = _TERRAINS[rng.choice(rng.integers(len(_TERRAINS), size=2), (4, 4))] + rng.normal(0, 8, (4, 4, 1))
    canvas = Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize((side, side), Image.Resampling.BICUBIC)
    for _ in range(rng.integers(3)):
        start, end = rng.uniform(0, side, 2)
        road = [(0, start), (side, end)] if rng.random() < 0.5 else [(start, 0), (end, side)]
        ImageDraw.Draw(canvas).line(road, fill=(125, 125, 122), width=int(rng.integers(4, 12)))
    return canvas


def _placed(outline: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    radius, angle = rng.uniform(9, 20), rng.uniform(0, 2 * np.pi)
    rotation = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
    return radius * outline @ rotation + rng.uniform(1.1 * radius, SIZE - 1.1 * radius, 2)


def _draw(pen: ImageDraw.ImageDraw, outline: np.ndarray, colour: np.ndarray) -> None:
    pen.polygon(((outline + 1.5) * _OVERSAMPLING).ravel().tolist(), fill=(35, 38, 42))  # the shadow
    pen.polygon((outline * _OVERSAMPLING).ravel().tolist(), fill=tuple(colour.tolist()))
