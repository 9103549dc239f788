"""Read COCO: one JSON file, or one for each split."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from amhr.data.catalogue import Catalogue, split_named
from amhr.data.classes import is_background, numbering_of
from amhr.data.dataset import Dataset
from amhr.data.folders import Tree
from amhr.data.images import read_header
from amhr.data.labels import Label, labelled_samples
from amhr.data.splits import split_samples
from amhr.data.text import read_text
from amhr.errors import InputError
from amhr.stored import Record

_Id = Annotated[int | str, Field(union_mode="left_to_right")]
_WHOLE_SPLIT = re.compile(r"(instances_)?[a-z]+\d*", re.IGNORECASE)


class _Part(Record):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True, title="COCO file")


class _Image(_Part):
    id: _Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(_Part):
    id: int
    name: str
    supercategory: str | None = None


class _Annotation(_Part):
    image_id: _Id
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = False


class _File(_Part):
    images: list[_Image] = Field(min_length=1)
    categories: list[_Category]
    annotations: list[_Annotation]


def coco_files(tree: Tree) -> dict[str, Path]:
    """COCO itself keeps captions and keypoints beside the files that start with `instances`."""
    files = tree.files(".json")
    files = {name: path for name, path in files.items() if path.name.casefold().startswith("instances")} or files
    return {name: path for name, path in files.items() if _mentions(path, b'"images"', b'"annotations"')}


def read_coco_file(file: Path, image_dir: Path | None) -> Dataset:
    in_own_folder = file.parent.name.casefold() in ("annotations", "labels") and not Tree(file.parent).images()
    return read_coco(file.parent.parent if in_own_folder else file.parent, {file.name: file}, image_dir)


def read_coco(folder: Path, files: Mapping[str, Path], image_dir: Path | None) -> Dataset:
    files = _one_for_each_split(folder, files)
    splits = [split_named(name) for name in files]
    pictures = _Pictures(image_dir or folder, beside=image_dir is None)
    labels: dict[Path, list[Label[int]]] = {}
    categories: dict[int, _Category] = {}
    members = []
    for name, file in files.items():
        content = _parse(file)
        for category in content.categories:
            if categories.setdefault(category.id, category).name != category.name:
                raise InputError(
                    f"{file}: category {category.id} is both {categories[category.id].name!r} and {category.name!r}. "
                    "Give each class one id, in every file."
                )
        found = _labels(content, file, pictures.find_all(content.images, file, name))
        members.append(list(found))
        labels |= found
    kept = _classes(categories, {label.kind for found in labels.values() for label in found})
    samples = labelled_samples(labels, {category.id: label for label, category in enumerate(kept, 1)})
    by_path = dict(zip(labels, samples, strict=True))
    own = {split: [by_path[path] for path in paths] for split, paths in zip(splits, members, strict=True) if split}
    classes = tuple(category.name for category in kept)
    return Dataset(
        str(folder if len(files) > 1 else file),
        classes,
        samples,
        *split_samples(folder, samples, own),
        numbering=numbering_of(classes),
        ids=tuple(category.id for category in kept),
    )


def _one_for_each_split(folder: Path, files: Mapping[str, Path]) -> Mapping[str, Path]:
    """HRSID and SSDD add parts and unions of their splits, such as test_inshore.json and train_test2017.json."""

    def are_splits(names: Collection[str]) -> bool:
        return 1 < len(names) == len(set(map(split_named, names)) - {None})

    if len(files) == 1 or are_splits(files):
        return files
    whole = {name: path for name, path in files.items() if split_named(name) and _WHOLE_SPLIT.fullmatch(path.stem)}
    if not are_splits(whole):
        raise InputError(f"{folder} holds several COCO files ({', '.join(files):.300}). Give one of them as DATA.")
    others = ", ".join(name for name in files if name not in whole)
    logging.getLogger("amhr").warning("%s", f"{folder}: {' and '.join(whole)} are read, and not {others:.300}.")
    return whole


def _mentions(path: Path, *keys: bytes) -> bool:
    content = path.read_bytes()
    return all(key in content for key in keys)


def _parse(file: Path) -> _File:
    text = read_text(file)
    try:
        return _File.parse(text, file)
    except InputError as error:
        raise InputError(f"{error} It needs images, categories, and annotations with a bbox each.") from None


def _labels(content: _File, file: Path, paths: list[Path]) -> dict[Path, list[Label[int]]]:
    _require_unique((image.id for image in content.images), "id", file)
    _require_unique(paths, "file", file)
    by_id: dict[int | str, list[Label[int]]] = {image.id: [] for image in content.images}
    known = {category.id for category in content.categories}
    for number, each in enumerate(content.annotations):
        place = f"{file}, annotations.{number}"
        if each.image_id not in by_id:
            raise InputError(f"{place}: no image has the id {each.image_id!r:.60}. Add it, or remove the annotation.")
        if each.category_id not in known:
            raise InputError(f"{place}: no category has the id {each.category_id}. Add it, or correct category_id.")
        x, y, width, height = each.bbox
        corners = x, y, x + width, y + height
        by_id[each.image_id].append(Label(corners, each.category_id, place, "crowd" if each.iscrowd else "object"))
    return dict(zip(paths, by_id.values(), strict=True))


def _require_unique(values: Iterable[object], what: str, file: Path) -> None:
    ((value, count),) = Counter(values).most_common(1)
    if count > 1:
        raise InputError(f"{file}: {count} images have the {what} {value}. List each image once, with its own id.")


def _classes(categories: Mapping[int, _Category], used: set[int]) -> list[_Category]:
    """Leave out an unused first category that is the background, or the heading that Roboflow puts above the others."""
    ordered = [categories[key] for key in sorted(categories)]
    if ordered and (first := ordered[0]).id not in used:
        is_heading = first.id == 0 and {each.supercategory for each in ordered[1:]} == {first.name}
        return ordered[is_heading or is_background(first.name) :]
    return ordered


class _Pictures:
    """The images in a folder. Unless the user named it, they may also lie `beside` the JSON file."""

    def __init__(self, root: Path, beside: bool) -> None:
        self._root, self._beside = root, beside

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(Tree(self._root).images())

    def find_all(self, images: list[_Image], file: Path, near: str) -> list[Path]:
        paths = [self._find(image.file_name, file, near) for image in images]
        resized = [
            path
            for image, path in zip(images, paths, strict=True)
            if image.width and (image.width, image.height) != ((size := read_header(path, path)).width, size.height)
        ]
        if resized:
            logging.getLogger("amhr").warning(
                "%s",
                f"{file} gives another size than {resized[0]} has, for {len(resized):,} images in all. If they were "
                "resized or turned after they were labelled, their boxes are in the wrong places.",
            )
        return paths

    def _find(self, name: str, file: Path, near: str) -> Path:
        if (path := (file.parent if self._beside else self._root) / name).is_file():
            return path
        if found := self._catalogue.find(name, file, near):
            return self._root / found
        raise InputError(
            f"{file} lists {name!r:.200}, which is not in {self._root}. Give the images' folder with --image-dir or, "
            "if you have only another split's images, that split's file as DATA."
        )
