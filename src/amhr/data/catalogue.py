"""Find the image that a label file or a list means, however the path was spelled where it was written."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from amhr.data.images import IMAGE_SUFFIXES
from amhr.errors import InputError

_SPLIT = re.compile(r"(?<![a-z])(?:(train)(?:ing|val)?|(val)(?:id|idation)?|(test)(?:ing)?)(?![a-z])")


def split_named(path: str) -> str | None:
    """Return `train`, `val` or `test` if the path names one split, as `valid/images` and `train2017.json` do."""
    named = {"".join(groups) for groups in _SPLIT.findall(path.casefold())}
    return named.pop() if len(named) == 1 else None


class _Parts(NamedTuple):
    folders: tuple[str, ...]
    stem: str
    suffix: str

    def surroundings(self, near: str = "") -> set[str | None]:
        return {*self.folders, split_named("/".join([*self.folders, near]))} - {None}


def _parts(path: str) -> _Parts:
    # macOS stores accents apart from their letters.
    *folders, name = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")
    stem, dot, suffix = name.rpartition(".")
    stem, suffix = (stem, dot + suffix) if dot + suffix in IMAGE_SUFFIXES else (name, "")
    return _Parts(tuple(each for each in folders if each not in ("", ".")), stem, suffix)


class Catalogue:
    def __init__(self, names: Iterable[str]) -> None:
        self._by_stem: dict[str, dict[str, _Parts]] = defaultdict(dict)
        for name in names:
            parts = _parts(name)
            self._by_stem[parts.stem][name] = parts

    def has(self, path: str) -> bool:
        return _parts(path).stem in self._by_stem

    def find(self, path: str, place: object, near: str = "") -> str | None:
        """Return the name with this stem whose folders are most like those of `path`, or like the file `near`."""
        wanted = _parts(path)
        alike = self._by_stem.get(wanted.stem, {})
        if len(alike) < 2:
            return next(iter(alike), None)
        around, namesake = wanted.surroundings(near), PurePosixPath(near).stem.casefold()

        def likeness(name: str) -> tuple[int, ...]:
            parts = alike[name]
            shared = len(parts.surroundings() & around) + (namesake in parts.folders)
            return shared, parts.folders == wanted.folders, parts.suffix == wanted.suffix, -len(parts.folders)

        best, second, *_ = sorted(alike, key=likeness, reverse=True)
        if likeness(best) == likeness(second):
            raise InputError(f"{place}: {path!r:.80} could mean {best} or {second}. Rename or remove one.")
        return best
