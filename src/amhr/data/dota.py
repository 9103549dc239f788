"""Read DOTA: a text file for each image, whose quadrilaterals become the upright boxes around them."""

import re
from pathlib import Path

from amhr.data.dataset import Dataset
from amhr.data.folders import under
from amhr.data.labels import Label, enclosing, numbers
from amhr.data.pairing import Layout, named_dataset
from amhr.data.text import numbered_lines
from amhr.errors import InputError

_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_ONLY_NUMBERS = re.compile(r"[-+.,eE\d\s]*")


def is_dota(files: dict[str, Path]) -> bool:
    """Its lines name their classes, where YOLO's have only numbers."""
    first = next((line for path in files.values() for _, line in numbered_lines(path)), "")
    named = not _ONLY_NUMBERS.fullmatch(" ".join(first.split()[8:]))
    return bool(under(files, "labeltxt") or _HEADER.match(first) or named)


def read_dota(layout: Layout, files: dict[str, Path]) -> Dataset:
    return named_dataset(layout, files, _read_labels)


def _read_labels(path: Path) -> list[Label[str]]:
    labels = []
    for number, line in numbered_lines(path):
        if _HEADER.match(line):
            continue
        place, words = f"{path}, line {number}", line.split()
        flag = words.pop() if len(words) > 9 and words[-1] in ("0", "1", "2") else "0"
        if len(words) < 9 or (len(words) > 9 and any(map(_ONLY_NUMBERS.fullmatch, (words[8], words[-1])))):
            raise InputError(
                f"{place}: expected 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult' and found {line!r:.100}. Correct it."
            )
        # DOTA's toolkit writes 2 for an object that its tiling cut.
        corners, name = enclosing(numbers(words[:8], place)), " ".join(words[8:])
        labels.append(Label(corners, name, place, "object" if flag == "0" else "difficult"))
    return labels
