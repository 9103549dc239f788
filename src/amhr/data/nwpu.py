"""Read NWPU VHR-10 as it is published."""

import re
from pathlib import Path

from amhr.data.boxes import Boxes
from amhr.data.dataset import Dataset, Sample
from amhr.data.folders import child, files_by_stem
from amhr.data.images import IMAGE_SUFFIXES
from amhr.data.splits import split_samples
from amhr.data.text import numbered_lines
from amhr.errors import InputError

CLASSES = (
    "airplane",
    "ship",
    "storage tank",
    "baseball diamond",
    "tennis court",
    "basketball court",
    "ground track field",
    "harbor",
    "bridge",
    "vehicle",
)

_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
_BOX = re.compile(rf"\({_NUMBER},{_NUMBER}\)\s*,\s*\({_NUMBER},{_NUMBER}\)\s*,\s*(\d+)")


def read_nwpu(folder: Path) -> Dataset:
    positives, truth = child(folder, "positive image set"), child(folder, "ground truth")
    if positives is None or truth is None:
        raise InputError(
            f"{folder} is not in the NWPU VHR-10 layout. "
            "Give the folder that holds both 'positive image set' and 'ground truth'."
        )
    images, labels = files_by_stem(positives, IMAGE_SUFFIXES), files_by_stem(truth, {".txt"})
    if not images:
        raise InputError(f"{positives} holds no images. Expected files ending in {', '.join(sorted(IMAGE_SUFFIXES))}.")
    if orphans := sorted(labels.keys() - images.keys()):
        raise InputError(f"{labels[orphans[0]]} has no image in {positives}. Restore the image or remove its labels.")
    background = Boxes.labelled([])
    samples = [
        Sample(path.name, path, read_labels(labels[stem]) if stem in labels else background)
        for stem, path in images.items()
    ]
    if negatives := child(folder, "negative image set"):
        # These repeat the positive images' file names, so the folder is part of the name.
        paths = files_by_stem(negatives, IMAGE_SUFFIXES).values()
        samples += [Sample(f"{negatives.name}/{path.name}", path, background) for path in paths]
    return Dataset(str(folder), CLASSES, tuple(samples), *split_samples(folder, tuple(samples)))


def read_labels(path: Path) -> Boxes:
    rows = []
    for number, line in numbered_lines(path):
        place = f"{path}, line {number}"
        match = _BOX.fullmatch(line)
        if match is None:
            raise InputError(f"{place}: expected '(x1,y1),(x2,y2),class' and found {line!r:.80}. Correct the line.")
        x1, y1, x2, y2, label = row = [float(value) for value in match.groups()]
        if not 1 <= label <= len(CLASSES):
            raise InputError(f"{place}: class {label:g} does not exist. NWPU VHR-10 counts from 1 to {len(CLASSES)}.")
        if x2 <= x1 or y2 <= y1:
            raise InputError(
                f"{place}: the box {line!r:.80} is empty. Give the top left corner, then the bottom right."
            )
        rows.append(row)
    return Boxes.labelled(rows)
