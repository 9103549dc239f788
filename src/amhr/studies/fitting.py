"""Fit a dataset to a detector: the channels that it takes, and the numbers that it gives its classes."""

from dataclasses import replace

from amhr.data.classes import by_name, missing_from, plain, renumbered, used_classes
from amhr.data.dataset import Dataset
from amhr.detectors.detector import Detector
from amhr.errors import InputError

_WAY_OUT = "List the model's classes in its order, as the labels spell them, in a file given with --classes."


def fit_data(detector: Detector, data: Dataset) -> Dataset:
    """Labels that cannot be fitted only rule out mAP, so their `misfit` is recorded and not raised."""
    data = replace(require_dataset(data).with_channels(len(detector.blank_image())), misfit=None)
    if not data.labelled:
        return data
    fitted = _fit_classes(detector, data)
    return replace(data, misfit=fitted) if isinstance(fitted, str) else fitted


def require_dataset(data: object) -> Dataset:
    if not isinstance(data, Dataset):
        raise InputError(f"Expected a dataset, and got {type(data).__name__}. Open it with amhr.load_dataset.")
    return data


def _fit_classes(detector: Detector, data: Dataset) -> Dataset | str:
    names, own = detector.class_names(), len(data.classes)
    count = len(names) if names else detector.classes()
    if names and data.options.classes and (moved := _out_of_place(names, data)):
        return (
            f"--classes lists {moved[0]!r} in another place than {detector.name} stores it, so its mAP would mean "
            f"nothing. Leave out --classes, or follow the model's order: {', '.join(names):.300}."
        )
    if names and not data.options.classes:
        missing = missing_from(names, data)
        if not missing:
            return by_name(data, names)
        if data.numbering != "unnamed" and not _are_synonyms(names, data):
            return (
                f"{detector.name} has {count} classes and {data.name} has {own}, of which the model lacks "
                f"{', '.join(missing):.200}, so its mAP would mean nothing. {_WAY_OUT}"
            )
    if data.numbering == "unordered" and not own == 1 == (count or 1):
        return f"{data.name} gives its classes no order, and {detector.name} stores no names for its own. {_WAY_OUT}"
    if count in (None, own) or (data.numbering == "unnamed" and not data.ids and own < count):
        return data
    if _ids_are_labels(data, count):
        by_id = dict(zip(data.ids, data.classes, strict=True))
        classes = [by_id.get(label, f"class {label}") for label in range(1, count + 1)]
        return renumbered(data, classes, dict(enumerate(data.ids, 1)))
    return (
        f"{detector.name} has {count} classes and {'--classes' if data.options.classes else data.name} has {own}, so "
        f"its mAP would mean nothing. Is this the data that it was trained for? {_WAY_OUT}"
    )


def _are_synonyms(names: tuple[str, ...], data: Dataset) -> bool:
    """As many classes in a stated order are taken to be the same ones, unless a shared name has another place."""
    return data.numbering != "unordered" and len(data.classes) == len(names) and not _out_of_place(names, data)


def _out_of_place(names: tuple[str, ...], data: Dataset) -> list[str]:
    theirs = [plain(name) for name in names]
    return [ours for ours, other in zip(data.classes, theirs, strict=False) if other != plain(ours) in theirs]


def _ids_are_labels(data: Dataset, count: int) -> bool:
    """torchvision's COCO models have a class for every id up to 90, though only 80 are used."""
    if not data.ids or not all(1 <= data.ids[label - 1] <= count for label in used_classes(data)):
        return False
    return data.ids[-1] == count or data.ids[-1] > len(data.ids)
