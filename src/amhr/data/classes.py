"""Compare class names, and number a dataset's classes as a model does."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from amhr.data.boxes import Boxes
from amhr.data.dataset import Dataset, Numbering, Sample
from amhr.data.text import numbered_lines
from amhr.errors import InputError, suggestion

_BACKGROUND = ("background", "n/a")


def plain(name: str) -> str:
    """Return the form in which `Storage_tank` and `storage-tank` are one class."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def is_background(name: str) -> bool:
    return plain(name) in _BACKGROUND


def meaningful(names: Iterable[object]) -> tuple[str, ...] | None:
    """Return the names, unless they are only a library's stand-ins, such as `LABEL_0`, `class_0` or `0`."""
    texts = tuple(map(str, names))
    return None if all(re.fullmatch(r"(label|class)? ?\d+", plain(text)) for text in texts) else texts


def numbering_of(classes: Sequence[str]) -> Numbering:
    """Describe the classes of a format that gives them an order."""
    return "ordered" if meaningful(classes) else "unnamed"


def in_name_order(names: Iterable[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the sorted classes, and the label of each spelling."""
    spellings = sorted(set(names), reverse=True)
    classes = dict(sorted({plain(name): name for name in spellings}.items()))
    labels = {key: label for label, key in enumerate(classes, 1)}
    return tuple(classes.values()), {name: labels[plain(name)] for name in spellings}


def read_classes(path: Path) -> tuple[str, ...]:
    names = tuple(line for _, line in numbered_lines(path))
    if not names or plain(names[0]) == "background":
        raise InputError(f"{path} must list the model's classes, one a line, without the background. Correct it.")
    return names


def used_classes(data: Dataset) -> dict[int, str]:
    """Return the classes that have objects, by label."""
    used = {label for sample in data.all for label in sample.objects.labels.tolist()}
    return {label: name for label, name in enumerate(data.classes, 1) if label in used}


def missing_from(names: Sequence[str], data: Dataset) -> list[str]:
    known = set(map(plain, names))
    return [name for name in used_classes(data).values() if plain(name) not in known]


def as_listed(data: Dataset, names: Sequence[str], place: object) -> Dataset:
    """Number the classes as the user's list does. A list of only some of them leaves the others out, aloud."""
    missing, own = missing_from(names, data), set(map(plain, data.classes))
    if data.numbering == "unnamed" and missing:
        if len(names) < len(data.classes):
            raise InputError(f"{place} lists {len(names)} classes, and {data.name} has {len(data.classes)}. List all.")
        return replace(data, classes=tuple(names), numbering="settled", ids=())
    keys = [plain(name) for name in names]
    if twice := [name for name in data.classes if keys.count(plain(name)) > 1]:
        raise InputError(f"{place} lists {twice[0]!r} twice. Give each of the model's classes its own name.")
    if missing and not own.issuperset(keys):
        raise InputError(
            f"{data.name} has the class {missing[0]!r}, which {place} does not list.{suggestion(missing[0], names)} "
            "List the model's classes in its order, spelled as the labels spell them."
        )
    if missing:
        logging.getLogger("amhr").warning("%s", f"{place} does not list {', '.join(missing)}: those boxes are ignored.")
    return by_name(data, names)


def by_name(data: Dataset, names: Sequence[str]) -> Dataset:
    labels = {plain(name): label for label, name in enumerate(names, 1)}
    return renumbered(data, names, {old: labels.get(plain(name), 0) for old, name in enumerate(data.classes, 1)})


def renumbered(data: Dataset, names: Sequence[str], labels: Mapping[int, int]) -> Dataset:
    """Give each label its new number. Objects that get 0, which is no class, are ignored."""

    def moved[B: Boxes](boxes: B) -> B:
        return replace(boxes, labels=np.array([labels.get(old, 0) for old in boxes.labels.tolist()], dtype=np.int64))

    def relabelled(sample: Sample) -> list[Sample]:
        objects = moved(sample.objects)
        known = objects.labels > 0
        ignored = moved(sample.ignored).plus(objects[~known], region=False)
        return [replace(sample, objects=objects[known], ignored=ignored)]

    same = all(old == new for old, new in labels.items())
    return replace(data if same else data.remade(relabelled), classes=tuple(names), numbering="settled", ids=())
