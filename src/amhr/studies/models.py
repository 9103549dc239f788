"""Open any MODEL."""

import runpy
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from torch import nn

from amhr.data.load import DEMO
from amhr.detectors.adapters import as_detector
from amhr.detectors.demo import DEMO_WEIGHTS
from amhr.detectors.detector import Detector
from amhr.detectors.weights import load_weights, read_weights
from amhr.detectors.zoo import count_classes, require_known, skeleton
from amhr.errors import InputError, first_line
from amhr.protect.hardened_file import read_hardened

_FORMS = (
    f"torchvision:NAME with --weights FILE, a hardened .safetensors file, file.py:factory, module:factory or {DEMO}"
)


def load_detector(
    model: str | Path | nn.Module, *, weights: str | Path | None = None, base: str | nn.Module | None = None
) -> Detector:
    """Open a detector. `base` builds the model that a hardened file was made from, where that was the user's own."""
    name = type(model).__name__ if isinstance(model, nn.Module) else str(model)
    is_file = name.casefold().endswith(".safetensors")
    if base is not None and not is_file:
        raise InputError(f"--base is only for a hardened .safetensors file, and {name} is not one. Leave it out.")
    if weights is not None and (is_file or isinstance(model, nn.Module)):
        raise InputError(f"{name} brings its own weights. Leave out --weights.")
    if isinstance(model, nn.Module):
        return as_detector(model)
    if is_file:
        return as_detector(
            read_hardened(Path(name).expanduser(), _build(base) if isinstance(base, str) else base), name
        )
    path = None if weights is None else Path(weights).expanduser()
    if name.startswith(("torchvision:", "builtin:")):
        return as_detector(_from_zoo(name, path or (DEMO_WEIGHTS if name == DEMO else None)), name)
    built = _build(name)
    if path is not None:
        load_weights(built, read_weights(path)[0], path)
    return as_detector(built.eval(), name)


def _from_zoo(name: str, weights: Path | None) -> nn.Module:
    require_known(name)
    if weights is None:
        raise InputError(f"{name} has no weights of its own. Give the trained ones with --weights FILE.")
    state, metadata = read_weights(weights)
    if "amhr" in metadata:
        raise InputError(f"{weights} is a whole hardened model. Give it as MODEL, without --weights.")
    model = skeleton(name, count_classes(state, weights))
    load_weights(model, state, weights)
    return model


def _build(factory: str) -> nn.Module:
    """Call the user's `file.py:factory` or `package.module:factory`."""
    source, _, function = factory.rpartition(":")
    if not source or not function.isidentifier():
        raise InputError(f"{factory!r} is not a model. Give {_FORMS}.")
    file = Path(source).expanduser().resolve() if source.endswith(".py") else None
    # As `python file.py` and `python -m module` do, let the user's code import what lies beside it.
    home = str(file.parent if file else Path.cwd())
    sys.path.insert(0, home)
    try:
        names = runpy.run_path(str(file)) if file else vars(import_module(source))
        build: Callable[[], object] | None = names.get(function)
        model = build() if build else None
    except Exception as error:  # the user's code can fail in any way
        raise InputError(f"{factory} failed with {type(error).__name__}: {first_line(error)}.") from error
    finally:
        sys.path.remove(home)
    if build is None:
        raise InputError(f"{source} defines no {function!r}. Name the function that returns the model.")
    if not isinstance(model, nn.Module):
        raise InputError(f"{factory} returned {type(model).__name__}. It must return the model, an nn.Module.")
    return model
