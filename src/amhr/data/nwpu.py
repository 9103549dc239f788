"""Read NWPU VHR-10 as it is published."""

import re
from pathlib import Path

from amhr.data.dataset import Dataset, Sample
from amhr.data.folders import Tree, child, files_by_stem
from amhr.data.images import IMAGE_SUFFIXES
from amhr.data.labels import Label, labelled_samples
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

_NUMBER = r"(-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)"
_GAP = r"[,;\s]++"
_POINT = rf"\(\s*{_NUMBER}{_GAP}{_NUMBER}\s*\)"
_BOX = re.compile(rf"{_POINT}{_GAP}{_POINT}{_GAP}(\d+)(?:\.0+)?\s*[,;]?")


def is_nwpu(folder: Path) -> bool:
    return any(child(folder, name) for name in ("positive image set", "ground truth"))


def read_nwpu(folder: Path, image_dir: Path | None) -> Dataset:
    positives, truth = image_dir or child(folder, "positive image set"), child(folder, "ground truth")
    if positives is None or truth is None:
        raise InputError(
            f"{folder} is not in the NWPU VHR-10 layout. "
            "Give the folder that holds both 'positive image set' and 'ground truth'."
        )
    Tree(positives).require_images()
    images, labels = files_by_stem(positives, IMAGE_SUFFIXES), files_by_stem(truth, {".txt"})
    if orphans := sorted(labels.keys() - images.keys()):
        raise InputError(f"{labels[orphans[0]]} has no image in {positives}. Restore the image or remove its labels.")
    found = {path: _read_labels(labels[stem]) if stem in labels else [] for stem, path in images.items()}
    samples = labelled_samples(found, {label: label for label in range(1, len(CLASSES) + 1)})
    if negatives := child(folder, "negative image set"):
        # These repeat the positive images' file names, so the folder is part of the name.
        paths = files_by_stem(negatives, IMAGE_SUFFIXES).values()
        samples += tuple(Sample(f"{negatives.name}/{path.name}", path) for path in paths)
    return Dataset(str(folder), CLASSES, samples, *split_samples(folder, samples))


def _read_labels(path: Path) -> list[Label[int]]:
    rows = []
    for number, line in numbered_lines(path):
        place = f"{path}, line {number}"
        match = _BOX.fullmatch(line)
        if match is None:
            raise InputError(f"{place}: expected '(x1,y1),(x2,y2),class' and found {line!r:.80}. Correct the line.")
        x1, y1, x2, y2, label = [float(value) for value in match.groups()]
        if not 1 <= label <= len(CLASSES):
            raise InputError(f"{place}: class {label:g} does not exist. NWPU VHR-10 counts from 1 to {len(CLASSES)}.")
        if x2 <= x1 or y2 <= y1:
            raise InputError(
                f"{place}: the box {line!r:.80} is empty. Give the top left corner, then the bottom right."
            )
        rows.append(Label((x1, y1, x2, y2), int(label), place))
    return rows
