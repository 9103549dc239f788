"""Read a YOLO data.yaml, and find the images that it lists. Its `download` script is never run."""

import os
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from amhr.data.folders import Tree, in_any_case
from amhr.data.images import IMAGE_SUFFIXES
from amhr.data.text import numbered_lines, read_text
from amhr.errors import InputError

MAX_CLASSES = 100_000


def _entries(value: object) -> object:
    return value if isinstance(value, list) else [value] if value else []


def _by_number(value: Any) -> object:
    names = dict(enumerate(value)) if isinstance(value, list) else value
    # YAML reads a class called `no` or `on` as a truth value.
    return {key: str(n) if isinstance(n, bool) else n for key, n in names.items()} if isinstance(names, dict) else names


_Entries = Annotated[list[str], BeforeValidator(_entries)]


class Config(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    path: str | None = None
    train: _Entries = []
    val: _Entries = Field([], validation_alias=AliasChoices("val", "validation", "valid"))
    test: _Entries = []
    names: Annotated[dict[int, str] | None, BeforeValidator(_by_number)] = None
    nc: int | None = Field(None, ge=1, le=MAX_CLASSES)
    kpt_shape: tuple[int, int] | None = None

    def classes(self) -> tuple[str, ...]:
        return tuple(name for _, name in sorted(self.names.items())) if self.names else unnamed(self.nc or 0)


def unnamed(count: int) -> tuple[str, ...]:
    return tuple(f"class_{number}" for number in range(count))


def read_config(file: Path) -> Config:
    try:
        config = Config.model_validate(yaml.safe_load(read_text(file)))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        cause = f"{problem['loc'][0]}: {problem['msg']}" if problem["loc"] else "it has no keys"
        raise InputError(f"{file} is not a YOLO data.yaml ({cause}). It needs train, val and names.") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", type(error).__name__)
        raise InputError(f"{file}{f', line {mark.line + 1}' if mark else ''}: {cause}. Correct the YAML.") from None
    if not (config.train or config.val or config.test) or not config.classes():
        raise InputError(f"{file} must give its images as train and val, and its classes as names. Add what it lacks.")
    if config.names and sorted(config.names) != list(range(config.nc or len(config.names))):
        raise InputError(
            f"{file} must name each class from 0 to {(config.nc or len(config.names)) - 1}, and it names "
            f"{len(config.names)} from {min(config.names)} to {max(config.names)}. Correct names or nc."
        )
    return config


def locate(file: Path, config: Config, entry: str) -> Path | None:
    """Ultralytics looks for `path` in the working directory and in a folder of its settings, which a copy lacks."""
    given, folder = _as_path(config.path or ""), file.parent
    roots = (
        [folder / given, folder.parent / given, given, folder / "datasets" / given, folder] if config.path else [folder]
    )
    # Roboflow writes ../train/images for what lies beside the YAML.
    spellings = _as_path(entry), _as_path(entry.replace("\\", "/").removeprefix("../"))
    return _first_existing([root / each for root in roots for each in spellings])


def images_at(entry: Path) -> list[Path]:
    """An entry is a folder, an image, or a text file that lists images."""
    if entry.is_dir():
        return list(Tree(entry).images().values())
    if entry.suffix.casefold() in IMAGE_SUFFIXES:
        return [entry]
    images = []
    for number, line in numbered_lines(entry):
        image = _first_existing([entry.parent / _as_path(line), _as_path(line)])
        if image is None:
            raise InputError(
                f"{entry}, line {number}: {line!r:.200} does not exist. Give each image's path from the list's folder."
            )
        images.append(image)
    return sorted(images)


def _as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111  # Path's raises for an unknown user


def _first_existing(paths: list[Path]) -> Path | None:
    """Links are not followed, since the labels lie beside the link."""
    found = chain(filter(Path.exists, paths), filter(None, map(in_any_case, paths)))
    return next((Path(os.path.normpath(path.absolute())) for path in found), None)
