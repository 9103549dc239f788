"""Draw sets of boxes on an image, side by side."""

from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from amhr.data.boxes import Boxes

PANEL = 720
"""The longer side of each panel, in pixels."""
_HEADING, _GAP = 32, 8
_COLOURS = ("#00e5ff", "#ffd600")  # told apart with any colour vision, and rare in overhead scenes


def side_by_side(image: Tensor, sets: Mapping[str, Boxes], classes: Sequence[str], threshold: float) -> Image.Image:
    """Give each set of boxes a panel under its title. `classes[0]` names label 1."""
    zoom = PANEL / max(image.shape[1:])
    width, height = (max(round(zoom * size), 1) for size in (image.shape[2], image.shape[1]))
    image = image[:3] if len(image) >= 3 else image[:1].expand(3, -1, -1)
    image = image / image.max().clamp(min=1e-6)  # 12 bits stored in 16 would look black
    scene = Image.fromarray(image.mul(255).round().byte().permute(1, 2, 0).numpy()).resize((width, height))
    sheet = Image.new("RGB", (len(sets) * (width + _GAP) - _GAP, height + _HEADING), "white")
    for number, (title, boxes) in enumerate(sets.items()):
        reported = boxes[~(boxes.scores < threshold)]
        drawable = reported[np.isfinite(reported.xyxy).all(1)]
        left, lost = number * (width + _GAP), len(reported) - len(drawable)
        heading = f"{title} ({len(reported)} reported{f', {lost} not finite' if lost else ''})"
        ImageDraw.Draw(sheet).text((left + 4, 6), heading, "black", ImageFont.load_default(18))
        sheet.paste(_panel(scene, drawable, zoom, classes, _COLOURS[number % 2]), (left, _HEADING))
    return sheet


def _panel(scene: Image.Image, boxes: Boxes, zoom: float, classes: Sequence[str], colour: str) -> Image.Image:
    panel = scene.copy()
    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(13)
    corners = np.sort((boxes.xyxy.astype(np.float64) * zoom).reshape(-1, 2, 2).clip(0, np.subtract(scene.size, 1)), 1)
    for box, label, score in zip(corners, boxes.labels, boxes.scores, strict=True):
        pen.rectangle(box.ravel().tolist(), outline=colour, width=2)
        name = classes[label - 1] if 1 <= label <= len(classes) else f"class {label}"
        place = box[0, 0] + 2, max(box[0, 1] - 16, 0)
        pen.text(place, f"{name} {score:.2f}", colour, font, stroke_width=2, stroke_fill="black")
    return panel


def as_png(picture: Image.Image) -> bytes:
    content = BytesIO()
    picture.save(content, "png")
    return content.getvalue()
