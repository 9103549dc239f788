"""List a dataset's folders as every operating system leaves them."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from amhr.data.images import IMAGE_SUFFIXES, READ_SUFFIXES
from amhr.errors import InputError

_ARCHIVERS = ("__macosx", "@eadir")
_RUN_MANIFEST = "run.json"


def child(folder: Path, name: str) -> Path | None:
    """Return the entry called `name` in any letter case."""
    found = sorted(path for path in folder.iterdir() if path.name.casefold() == name)
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1].name} differ only in letter case. Remove one.")
    return found[0] if found else None


def in_any_case(path: Path) -> Path | None:
    """Return what exists at a path that may have been written where letter case does not matter."""
    if path.exists():
        return path
    parent = None if path.parent == path else in_any_case(path.parent)
    if parent is None or not parent.is_dir():
        return None
    return parent / path.name if (parent / path.name).exists() else child(parent, path.name.casefold())


def files_by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """Return the visible files with these suffixes, in name order, under their lower-case stems."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.casefold() in suffixes and _is_visible(path.name):
            first = files.setdefault(path.stem.casefold(), path)
            if first != path:
                raise InputError(f"{first} and {path.name} would share one label file. Rename or remove one.")
    return files


class Tree:
    """The visible files at any depth of a folder, in name order, under their relative paths."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _names(self) -> list[str]:
        return list(_walk(self.root, "", ()))

    def files(self, *suffixes: str) -> dict[str, Path]:
        return {name: self.root / name for name in self._names if name.casefold().endswith(suffixes)}

    def images(self) -> dict[str, Path]:
        return self.files(*IMAGE_SUFFIXES)

    def require_images(self, way_out: str = "") -> dict[str, Path]:
        if not (images := self.images()):
            raise InputError(f"{self.root} holds no images ending in {', '.join(READ_SUFFIXES)}. {way_out}".strip())
        return images


def under(files: dict[str, Path], *folders: str) -> dict[str, Path]:
    """Keep the files that lie, at any depth, in a folder whose name starts as one of these does."""
    return {
        name: path
        for name, path in files.items()
        if any(part.startswith(folders) for part in name.casefold().split("/")[:-1])
    }


def without_repeats(files: dict[str, Path]) -> dict[str, Path]:
    """Leave out a folder such as `JPEGImages_test` if `JPEGImages` beside it has a file for each of its own."""
    stems: dict[Path, set[str]] = defaultdict(set)
    for path in files.values():
        stems[path.parent].add(path.stem)
    repeats = [
        folder
        for folder, own in stems.items()
        if (base := re.match(r"(.+?)[-_ ]", folder.name)) and own <= stems.get(folder.parent / base[1], set())
    ]
    if repeats:
        logging.getLogger("amhr").warning(
            "%s",
            f"{repeats[0]} only repeats the file names of the folder that it is named after. "
            f"Such folders are not used: {len(repeats):,} in all.",
        )
    return {name: path for name, path in files.items() if path.parent not in repeats}


def short_names(paths: Sequence[Path]) -> list[str]:
    """Name the images by their files or, where two would then be alike, by their paths from the common folder."""
    if len({path.name.casefold() for path in paths}) == len(paths):
        return [path.name for path in paths]
    common = os.path.commonpath(paths)
    return [Path(os.path.relpath(path, common)).as_posix() for path in paths]


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    real = folder.resolve()
    # A link may lead back up, and a run kept beside the images holds pictures of its own.
    if real in above or (above and (folder / _RUN_MANIFEST).is_file()):
        return
    with os.scandir(folder) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing if _is_visible(entry.name))
    for name, is_folder in entries:
        yield from _walk(folder / name, f"{prefix}{name}/", (*above, real)) if is_folder else [prefix + name]


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in _ARCHIVERS
