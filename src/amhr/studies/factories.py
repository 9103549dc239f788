"""Call the user's `file.py:factory` or `package.module:factory`."""

import runpy
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from torch import nn

from amhr.errors import InputError, first_line


def is_factory(name: str) -> bool:
    source, _, function = name.rpartition(":")
    return bool(source) and function.isidentifier()


def build(factory: str) -> nn.Module:
    source, _, function = factory.rpartition(":")
    file = Path(source) if source.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    # As `python file.py` and `python -m module` do, let the user's code import what lies beside it.
    home = str(file.parent if file else Path.cwd())
    sys.path.insert(0, home)
    try:
        names = runpy.run_path(str(file)) if file else vars(import_module(source))
        make: Callable[[], object] | None = names.get(function)
        model = make() if make else None
    except Exception as error:  # the user's code can fail in any way
        raise InputError(f"{factory} failed with {type(error).__name__}: {first_line(error)}.") from error
    finally:
        sys.path.remove(home)
    if make is None:
        raise InputError(f"{source} defines no {function!r}. Name the function that returns the model.")
    if not isinstance(model, nn.Module):
        raise InputError(f"{factory} returned {type(model).__name__}. It must return the model, an nn.Module.")
    return model
