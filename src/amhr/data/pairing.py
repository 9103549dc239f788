"""Pair images with their label files, for the formats that have a file for each image."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from posixpath import dirname

from amhr.data.catalogue import Catalogue, split_named
from amhr.data.classes import in_name_order
from amhr.data.dataset import Dataset, Samples
from amhr.data.folders import Tree, under, without_repeats
from amhr.data.labels import Label, labelled_samples
from amhr.data.splits import Own, grouped, split_samples, withheld
from amhr.errors import InputError

LABEL_FOLDERS = ("label", "annotations", "annfiles")
_NOT_LABELS = ("classes", "labels", "license", "readme", "test", "train", "trainval", "val", "valid")


@dataclass(frozen=True)
class Pair:
    image: Path
    labels: Path | None
    split: str | None


class Layout:
    """A dataset's folder, and the one with its images, which is often the same."""

    def __init__(self, folder: Path, image_dir: Path | None) -> None:
        self.folder, self.tree = folder, Tree(folder)
        self.image_tree = Tree(image_dir) if image_dir else self.tree

    @cached_property
    def _images(self) -> dict[str, Path]:
        """Masks and previews lie in folders beside the images' own, under the same names."""
        images = self.image_tree.images()
        return without_repeats(under(images, "images", "jpegimages") or images)

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self._images)

    def label_files(self, suffix: str) -> dict[str, Path]:
        """Return the files in a folder for labels or else, if any is named after an image, those beside such a one."""
        files = {
            name: path
            for name, path in self.tree.files(suffix).items()
            if path.stem.casefold().split(".")[0] not in _NOT_LABELS or self._catalogue.has(path.stem)
        }
        if found := under(files, *LABEL_FOLDERS):
            return found
        folders = {dirname(name) for name, path in files.items() if self._catalogue.has(path.stem)}
        return {name: path for name, path in files.items() if dirname(name) in folders}

    def pairs(self, label_files: dict[str, Path]) -> list[Pair]:
        """An image without a label file is background, unless its whole split has none."""
        self.image_tree.require_images("If they lie elsewhere, give their folder with --image-dir.")
        owners: dict[str, str] = {}
        for name, path in without_repeats(label_files).items():
            image = self._catalogue.find(name.removesuffix(path.suffix), path)
            if image is None:
                raise InputError(
                    f"{path} has no image in {self.image_tree.root}. Restore the image or remove its labels."
                )
            if (first := owners.setdefault(image, name)) != name:
                raise InputError(
                    f"{label_files[first]} and {path} both label {image}. Keep only one set of labels in the folder, "
                    f"or give that set's folder as DATA with --image-dir {self.image_tree.root}."
                )
        pairs = []
        for name, path in self._images.items():
            owner = owners.get(name, "")
            pairs.append(Pair(path, label_files.get(owner), split_named(dirname(owner)) or split_named(dirname(name))))
        self._point_out_strays()
        unused = withheld(((pair.split, pair.labels) for pair in pairs), self.folder)
        return [pair for pair in pairs if pair.split not in unused]

    def _point_out_strays(self) -> None:
        if strays := [path for name, path in self.image_tree.images().items() if not self._catalogue.has(name)]:
            logging.getLogger("amhr").warning(
                "%s", f"{strays[0]} is outside the images' folder. Such images are not used: {len(strays):,} in all."
            )


def folder_splits(samples: Samples, pairs: Sequence[Pair]) -> Own:
    return grouped(samples, (pair.split for pair in pairs))


def named_dataset(
    layout: Layout,
    files: dict[str, Path],
    read: Callable[[Path], list[Label[str]]],
    listed_splits: Callable[[Samples], Own] = lambda _: {},
) -> Dataset:
    """Read a format whose labels name their classes, in no order."""
    pairs = layout.pairs(files)
    labels = {pair.image: read(pair.labels) if pair.labels else [] for pair in pairs}
    classes, numbering = in_name_order(label.kind for found in labels.values() for label in found)
    samples = labelled_samples(labels, numbering)
    splits = split_samples(layout.folder, samples, listed_splits(samples) or folder_splits(samples, pairs))
    return Dataset(str(layout.folder), classes, samples, *splits, numbering="unordered")
