"""Divide samples into training and test images."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from amhr.data.catalogue import Catalogue
from amhr.data.dataset import Sample, Samples
from amhr.data.folders import child
from amhr.data.text import numbered_lines
from amhr.errors import InputError

TRAIN_SHARE = 0.7

Own = Mapping[str, Sequence[Sample]]
"""A format's own splits: any of `train`, `val` and `test`."""


def split_samples(folder: Path | None, samples: Samples, own: Own | None = None) -> tuple[Samples, Samples]:
    """Honour the lists in `folder`, or else the format's `own` splits, or else divide 70/30."""
    train_list, test_list = (child(folder, "train.txt"), child(folder, "test.txt")) if folder else (None, None)
    if train_list or test_list:
        return _from_lists(train_list, test_list, samples)
    if own and (splits := _from_own(own, samples)):
        return splits
    train = _seeded_share(samples)
    return train, _without(samples, train)


def grouped(samples: Iterable[Sample], splits: Iterable[str | None]) -> Own:
    own: dict[str, list[Sample]] = {}
    for sample, split in zip(samples, splits, strict=True):
        if split:
            own.setdefault(split, []).append(sample)
    return own


def withheld(images: Iterable[tuple[str | None, Path | None]], place: Path) -> set[str]:
    """Given each image's split and label file, return the splits that have no labels, while others do."""
    labelled: dict[str | None, bool] = {}
    for split, file in images:
        labelled[split] = labelled.get(split, False) or file is not None
    bare = {split for split, has in labelled.items() if split and not has and any(labelled.values())}
    for split in sorted(bare):
        logging.getLogger("amhr").warning("The %s images of %s have no labels, and are not used.", split, place)
    return bare


def listed(listing: Path, samples: Samples) -> Samples:
    by_name = {sample.name: sample for sample in samples}
    catalogue, chosen = Catalogue(by_name), []
    for number, line in numbered_lines(listing):
        place = f"{listing}, line {number}"
        name = catalogue.find(line, place)
        if name is None:
            raise InputError(
                f"{place}: no image is called {line!r:.80}. Give one image name a line, such as {samples[0].name!r}."
            )
        chosen.append(by_name[name])
    return tuple(dict.fromkeys(chosen))


def _from_lists(train_list: Path | None, test_list: Path | None, samples: Samples) -> tuple[Samples, Samples]:
    """With one list, the other split is the rest."""
    train, test = (listed(each, samples) if each else None for each in (train_list, test_list))
    if shared := sorted(sample.name for sample in set(train or ()) & set(test or ())):
        raise InputError(
            f"{shared[0]} is in both {train_list} and test.txt, so it is not held out. Remove it from one."
        )
    return (
        _without(samples, test or ()) if train is None else train,
        _without(samples, train or ()) if test is None else test,
    )


def _from_own(own: Own, samples: Samples) -> tuple[Samples, Samples] | None:
    """Benchmarks often withhold the labels of `test`, and `val` then takes its place."""
    held_out = [tuple(own[name]) for name in ("test", "val") if own.get(name)]
    held_out.sort(key=lambda split: not any(sample.objects for sample in split))
    given = tuple(own.get("train", ()))
    test = held_out[0] if held_out else _without(samples, given)
    train = _without(given or samples, test)
    if given and held_out and len(train) < len(given):
        shared = _without(given, train)[0]
        outcome = "They are left out of the training split." if train else "All images are divided 70/30 instead."
        logging.getLogger("amhr").warning(
            "%s", f"{len(given) - len(train):,} training images, such as {shared.place}, are test images too. {outcome}"
        )
    if held_out and not given and not train:
        logging.getLogger("amhr").warning(
            "%s",
            f"There are only test images, such as {test[0].place}, so they are divided 70/30. "
            "Use --split all to score all of them, or give the whole dataset's folder as DATA.",
        )
    return (train, test) if train and test else None


def _seeded_share(samples: Samples) -> Samples:
    # Roboflow saves each augmented copy of an image as NAME.rf.HASH, and they must stay together.
    originals = [sample.name.partition(".rf.")[0] for sample in samples]
    # Ordering by a hash gives the same split under every version of every library.
    shuffled = sorted(set(originals), key=lambda name: hashlib.sha256(name.encode()).digest())
    chosen = set(shuffled[: int(TRAIN_SHARE * len(shuffled) + 1e-9)])
    return tuple(sample for sample, name in zip(samples, originals, strict=True) if name in chosen)


def _without(samples: Samples, others: Sequence[Sample]) -> Samples:
    excluded = set(others)
    return tuple(sample for sample in samples if sample not in excluded)
