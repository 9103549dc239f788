"""Read YOLO's text labels, with a data.yaml as Ultralytics does, or from a folder that has none."""

import logging
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from amhr.data.classes import numbering_of, read_classes
from amhr.data.dataset import Dataset, Samples
from amhr.data.folders import Tree, child, files_by_stem
from amhr.data.images import read_header
from amhr.data.labels import Label, enclosing, labelled_samples, numbers
from amhr.data.pairing import Layout, folder_splits
from amhr.data.splits import split_samples, withheld
from amhr.data.text import numbered_lines
from amhr.data.yolo_config import MAX_CLASSES, images_at, locate, read_config, unnamed
from amhr.errors import InputError

_SLACK = 0.01  # how far Ultralytics lets a coordinate stray from 0 to 1
_log = logging.getLogger("amhr")


def read_yolo(file: Path) -> Dataset:
    config = read_config(file)
    images: dict[str, list[Path]] = {}
    entries = []
    for split, given in {"train": config.train, "val": config.val, "test": config.test}.items():
        for entry in given:
            if path := locate(file, config, entry):
                entries.append(path)
                images.setdefault(split, []).extend(images_at(path))
            elif split == "test" and config.val:  # Roboflow names it even when it exports none
                _log.warning("%s", f"{file}: test is {entry!r}, which does not exist, so val takes its place.")
            else:
                raise InputError(f"{file}: {split} is {entry!r:.200}, which does not exist. Correct it, or `path`.")
    if not any(images.values()):
        raise InputError(f"The folders that {file} names hold no images. Correct train and val.")
    paths = list(dict.fromkeys(path for each in images.values() for path in each))
    files = _label_files(paths, complete=all(entry.is_dir() for entry in entries))
    unused = withheld(((split, files[path]) for split, each in images.items() for path in each), file)
    images = {split: each for split, each in images.items() if split not in unused}
    files = {path: files[path] for each in images.values() for path in each}
    classes = config.classes()
    samples = _samples(files, len(classes), math.prod(config.kpt_shape or [0]))
    by_path = dict(zip(files, samples, strict=True))
    own = {split: [by_path[path] for path in dict.fromkeys(each)] for split, each in images.items()}
    # A train.txt beside the YAML is either one of its own lists, or older than its splits.
    undivided = all(entry.is_dir() for entry in entries) and all(len(each) == len(samples) for each in own.values())
    splits = split_samples(file.parent if undivided else None, samples, own)
    return Dataset(str(file), classes, samples, *splits, numbering=numbering_of(classes))


def read_yolo_folder(layout: Layout, files: dict[str, Path]) -> Dataset:
    names = _listed_classes(layout.tree)
    pairs = layout.pairs(files)
    samples = _samples({pair.image: pair.labels for pair in pairs}, len(names) or MAX_CLASSES, 0)
    classes = names or unnamed(max(int(sample.objects.labels.max(initial=0)) for sample in samples))
    splits = split_samples(layout.folder, samples, folder_splits(samples, pairs))
    return Dataset(str(layout.folder), classes, samples, *splits, numbering=numbering_of(classes))


def _listed_classes(tree: Tree) -> tuple[str, ...]:
    """LabelImg keeps a classes.txt in each folder, as far as it got. Darknet has a .names file, or _darknet.labels."""
    files = [path for path in tree.files(".txt").values() if path.name.casefold() == "classes.txt"]
    lists = {path: read_classes(path) for path in files or tree.files(".names", "_darknet.labels").values()}
    if not lists:
        return ()
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise InputError(f"{path} and {longest} number the classes differently. Keep one that fits all the labels.")
    return lists[longest]


def _label_files(images: list[Path], complete: bool) -> dict[Path, Path | None]:
    """Where whole folders were listed, they are `complete`, and a label file without an image is worth a word."""
    listing = cache(_labels_for)
    files = {image: listing(image.parent).get(image.stem.casefold()) for image in images}
    known = {path for folder in {image.parent for image in images} for path in listing(folder).values()}
    orphans = sorted(path for path in known - set(files.values()) if path.name.casefold() != "classes.txt")
    if complete and orphans:
        _log.warning("%s", f"{orphans[0]} has no image. Such label files are not used: {len(orphans):,} in all.")
    return files


def _labels_for(folder: Path) -> dict[str, Path]:
    """The labels lie where the last `images` in the path is `labels`, or else beside the images."""
    for above in (folder, *folder.parents):
        if above.name.casefold() == "images":
            labels = child(above.parent, "labels")
            if labels and (beside := labels / folder.relative_to(above)).is_dir():
                return files_by_stem(beside, {".txt"})
            break
    return files_by_stem(folder, {".txt"})


def _samples(files: Mapping[Path, Path | None], classes: int, keypoints: int) -> Samples:
    labels, repeats = {}, []
    for image, file in files.items():
        unique: dict[object, Label[int]] = {}
        header = read_header(image, image)
        for number, line in numbered_lines(file) if file else ():
            label = _label(line, f"{file}, line {number}", classes, keypoints, header.width, header.height)
            if unique.setdefault((label.corners, label.kind), label) is not label:
                repeats.append(label.place)
        labels[image] = list(unique.values())
    if repeats:
        _log.warning("%s", f"{repeats[0]} repeats an earlier line. Such boxes count once: {len(repeats):,} in all.")
    return labelled_samples(labels, {label.kind: label.kind + 1 for found in labels.values() for label in found})


def _label(line: str, place: str, classes: int, keypoints: int, width: int, height: int) -> Label[int]:
    kind, *values = numbers(line.split(), place)
    values = values[:4] if len(values) == 4 + keypoints else values
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{place}: expected 'class x y width height' or a polygon, and found {line!r:.80}. Correct the line."
        )
    if not (kind.is_integer() and 0 <= kind < classes):
        raise InputError(f"{place}: class {kind:g} does not exist. YOLO counts these classes from 0 to {classes - 1}.")
    if min(values) < -_SLACK or max(values) > 1 + _SLACK:
        raise InputError(f"{place}: {line!r:.80} is not within 0 to 1. Divide by the image's width and height.")
    x, y, w, h = values[:4]
    x1, y1, x2, y2 = (x - w / 2, y - h / 2, x + w / 2, y + h / 2) if len(values) == 4 else enclosing(values)
    return Label((x1 * width, y1 * height, x2 * width, y2 * height), int(kind), place)
