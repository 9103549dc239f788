"""Divide samples into training and test images."""

import hashlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from amhr.data.dataset import Sample
from amhr.data.folders import child
from amhr.data.images import IMAGE_SUFFIXES
from amhr.data.text import numbered_lines
from amhr.errors import InputError

TRAIN_SHARE = 0.7

Samples = tuple[Sample, ...]


def split_samples(folder: Path, samples: Samples) -> tuple[Samples, Samples]:
    """Honour `train.txt` and `test.txt`. With one of them the other split is the rest; with neither, 70/30."""
    train_list, test_list = child(folder, "train.txt"), child(folder, "test.txt")
    if test_list is None:
        train = _listed(train_list, samples) if train_list else _seeded_share(samples)
        return train, _without(samples, train)
    test = _listed(test_list, samples)
    train = _listed(train_list, samples) if train_list else _without(samples, test)
    if shared := sorted(sample.name for sample in set(train) & set(test)):
        raise InputError(
            f"{shared[0]} is in both {train_list} and {test_list.name}, so it is not held out. Remove it from one."
        )
    return train, test


def _listed(listing: Path, samples: Samples) -> Samples:
    by_name = {_parts(sample.name): sample for sample in samples}
    chosen = []
    for number, line in numbered_lines(listing):
        parts = _parts(line)
        sample = by_name.get(parts[-2:]) or by_name.get(parts[-1:])
        if sample is None:
            raise InputError(
                f"{listing}, line {number}: no image is called {line!r:.80}. "
                f"Give one image name a line, such as {samples[0].name!r}."
            )
        chosen.append(sample)
    return tuple(dict.fromkeys(chosen))


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name.casefold().replace("\\", "/"))
    return (path.with_suffix("") if path.suffix in IMAGE_SUFFIXES else path).parts


def _seeded_share(samples: Samples) -> Samples:
    # Ordering by a hash gives the same split under every version of every library.
    shuffled = sorted(samples, key=lambda sample: hashlib.sha256(sample.name.encode()).digest())
    return _without(samples, shuffled[int(TRAIN_SHARE * len(samples) + 1e-9) :])


def _without(samples: Samples, others: Sequence[Sample]) -> Samples:
    excluded = set(others)
    return tuple(sample for sample in samples if sample not in excluded)
