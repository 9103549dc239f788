"""List a dataset's folders as every operating system leaves them."""

from collections.abc import Collection
from pathlib import Path

from amhr.errors import InputError


def child(folder: Path, name: str) -> Path | None:
    """Return the entry called `name` in any letter case."""
    found = sorted(path for path in folder.iterdir() if path.name.casefold() == name)
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1].name} differ only in letter case. Remove one.")
    return found[0] if found else None


def files_by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """Return the visible files with these suffixes, in name order, under their lower-case stems."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.casefold() in suffixes and not path.name.startswith("."):
            first = files.setdefault(path.stem.casefold(), path)
            if first != path:
                raise InputError(f"{first} and {path.name} would share one label file. Rename or remove one.")
    return files
