"""Open any DATA."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from amhr.data.classes import as_listed, read_classes
from amhr.data.coco import coco_files, read_coco, read_coco_file
from amhr.data.dataset import DataOptions, Dataset
from amhr.data.dota import is_dota, read_dota
from amhr.data.folders import under
from amhr.data.nwpu import is_nwpu, read_nwpu
from amhr.data.pairing import Layout
from amhr.data.scenes import synthetic_dataset
from amhr.data.text import read_text
from amhr.data.tiles import MIN_TILE, tiled
from amhr.data.unlabelled import read_unlabelled
from amhr.data.voc import read_voc, voc_files
from amhr.data.yolo import read_yolo, read_yolo_folder
from amhr.errors import InputError

DEMO = "builtin:demo"

Classes = str | Path | Sequence[str]
"""The model's classes in its order, without the background: a file with one a line, or the names."""

_YAML = (".yaml", ".yml")
_FORMS = f"Give a dataset's folder, a COCO .json, a YOLO data.yaml, a folder of images, or {DEMO}."


def load_dataset(
    source: str | Path, *, image_dir: str | Path | None = None, classes: Classes | None = None, tile: int | None = None
) -> Dataset:
    """Open NWPU VHR-10, COCO, Pascal VOC, YOLO, DOTA or bare images. Pixels are decoded only when they are used.

    `tile` cuts scenes into overlapping squares with that side, and 0 says that whole images are meant, however large.
    """
    images = None if image_dir is None else _absolute(image_dir)
    if images and not images.is_dir():
        raise InputError(f"{images} is not a folder. Give --image-dir the folder that holds the images.")
    listing = _absolute(classes) if isinstance(classes, str | Path) else None
    options = DataOptions.checked(
        image_dir=images and str(images), classes=read_classes(listing) if listing else classes, tile=tile
    )
    if options.tile and options.tile < MIN_TILE:
        raise InputError(f"--tile takes a side of {MIN_TILE} pixels or more, or 0 for whole images, and got {tile}.")
    if source == DEMO:
        _refuse_image_dir(images, DEMO)
        data = replace(synthetic_dataset(), source=DEMO)
    else:
        data = replace(_read(Path(source).expanduser(), images), source=str(_absolute(source)))
    for sample in data.all:
        sample.header()  # so that a broken or oversized image is refused before any work
    if options.classes:
        data = as_listed(data, options.classes, listing or "the list of classes")
    return replace(tiled(data, options.tile) if options.tile else data, options=options)


def _read(path: Path, image_dir: Path | None) -> Dataset:
    if path.is_dir():
        return _read_folder(path, image_dir)
    if not path.exists():
        raise InputError(f"{path} does not exist. {_FORMS}")
    if path.suffix.casefold() == ".json":
        return read_coco_file(path.absolute(), image_dir)
    if path.suffix.casefold() not in _YAML:
        raise InputError(f"{path} is not a dataset. {_FORMS}")
    _refuse_image_dir(image_dir, path)
    data, layout = read_yolo(path.absolute()), Layout(path.absolute().parent, None)
    # Roboflow puts a data.yaml beside DOTA's labels too.
    files = {} if data.labelled else under(layout.tree.files(".txt"), "labeltxt")
    return read_dota(layout, files) if files else data


def _read_folder(folder: Path, image_dir: Path | None) -> Dataset:
    if is_nwpu(folder):
        return read_nwpu(folder, image_dir)
    layout = Layout(folder, image_dir)
    if configs := [path for path in layout.tree.files(*_YAML).values() if _describes_data(path)]:
        if len(configs) > 1:
            raise InputError(f"{folder} holds both {configs[0].name} and {configs[1].name}. Give one of them as DATA.")
        return _read(configs[0], image_dir)
    if files := voc_files(layout):
        return read_voc(layout, files)
    if files := coco_files(layout.tree):
        return read_coco(folder, files, image_dir)
    if files := layout.label_files(".txt"):
        return read_dota(layout, files) if is_dota(files) else read_yolo_folder(layout, files)
    if image_dir:
        raise InputError(f"{folder} holds no labels for the images in {image_dir}. Without labels, give that as DATA.")
    return read_unlabelled(layout.tree)


def _describes_data(path: Path) -> bool:
    """Training leaves other YAML files beside a dataset."""
    text = read_text(path)
    return path.stem.casefold() == "data" or all(re.search(rf"\b{key}\W?\s*:", text) for key in ("train", "(names|nc)"))


def _refuse_image_dir(image_dir: Path | None, source: object) -> None:
    if image_dir:
        raise InputError(f"{source} says itself where its images are. Leave out --image-dir.")


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()
