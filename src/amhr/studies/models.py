"""Open any MODEL."""

import logging
from dataclasses import replace
from pathlib import Path

from torch import nn

from amhr.data.load import DEMO
from amhr.detectors.adapters import as_detector
from amhr.detectors.demo import DEMO_WEIGHTS
from amhr.detectors.detector import Detector, Source
from amhr.detectors.huggingface import load_huggingface
from amhr.detectors.weights import load_weights, read_weights
from amhr.detectors.yolo_files import is_built_in, is_yaml, load_yolo
from amhr.detectors.zoo import require_known, skeleton_for
from amhr.errors import InputError
from amhr.protect.model_file import HEADER_KEY, read_model
from amhr.studies import factories, trust

_FORMS = (
    "torchvision:NAME with --weights FILE, a trained or hardened .safetensors file, file.py:factory, module:factory, "
    f"hf:REPO, ultralytics:FILE or {DEMO}"
)
_NAMED = ("torchvision:", "builtin:")
_HF, _YOLO = "hf:", "ultralytics:"


def load_detector(
    model: str | Path | nn.Module, *, weights: str | Path | None = None, base: str | Detector | nn.Module | None = None
) -> Detector:
    """Open a detector. `base` is the model that a hardened file was made from, where amhr cannot build that by name."""
    name = type(model).__name__ if isinstance(model, nn.Module) else str(model)
    is_file = _is_model_file(name)
    if base is not None and not is_file:
        raise InputError(f"--base is only for a hardened .safetensors file, and {name} is not one. Leave it out.")
    is_layout = name.startswith(_YOLO) and is_yaml(name)
    is_whole = is_file or isinstance(model, nn.Module) or (name.startswith((_HF, _YOLO)) and not is_layout)
    if weights is not None and is_whole:
        raise InputError(f"{name} brings its own weights. Leave out --weights.")
    if isinstance(model, nn.Module):
        return as_detector(model)
    source = Source(
        model=_absolute(name),
        weights=None if weights is None else _resolve(weights),
        base=_absolute(base) if isinstance(base, str) else None,
    )
    if is_file:
        original = _open(source.base, None) if source.base else None if base is None else as_detector(base)
        detector = read_model(Path(source.model), original)
    else:
        detector = _open(source.model, Path(source.weights) if source.weights else None)
    if is_layout and weights is None:
        logging.getLogger("amhr").warning("%s has random weights. Give trained ones with --weights FILE.", name)
    return replace(detector, name=name, source=source if source.base or base is None else None)


def reopen(source: Source) -> Detector:
    """Open the model that a stored run names, but never code that this user has not run before."""
    code = source.base if _is_model_file(source.model) else source.model
    if code and not code.startswith(_NAMED) and not trust.was_opened(_trust_name(code)):
        raise InputError(
            f"This run names {code!r:.200}, which you have not opened here, and a run never starts code by itself. "
            "If you trust it, name the model with --model."
        )
    return load_detector(source.model, weights=source.weights, base=source.base)


def _open(name: str, weights: Path | None) -> Detector:
    if name.startswith(_NAMED):
        return as_detector(_from_zoo(name, weights or (DEMO_WEIGHTS if name == DEMO else None)), name)
    place = name.partition(":")[2]
    if name.startswith(_HF) and place:
        detector = as_detector(load_huggingface(place), name)
    elif name.startswith(_YOLO) and place:
        detector = as_detector(load_yolo(place, weights), name)
    elif factories.is_factory(name):
        detector = as_detector(factories.build(name).eval(), name)
        if weights is not None:
            load_weights(detector.model, read_weights(weights)[0], weights)
    else:
        raise InputError(f"{name!r} is not a model. Give {_FORMS}.")
    trust.note_opened(_trust_name(name))
    return detector


def _trust_name(name: str) -> str:
    """Put the path first, as a factory has it, so that a local model is trusted from any working directory."""
    form, _, place = name.partition(":")
    return f"{place}:{form}:" if name.startswith((_HF, _YOLO)) else name


def _from_zoo(name: str, weights: Path | None) -> nn.Module:
    require_known(name)
    if weights is None:
        raise InputError(f"{name} has no weights of its own. Give the trained ones with --weights FILE.")
    state, metadata = read_weights(weights)
    if HEADER_KEY in metadata:
        raise InputError(f"{weights} is a whole model. Give it as MODEL, without --weights.")
    model = skeleton_for(name, state, weights)
    load_weights(model, state, weights)
    return model


def _is_model_file(name: str) -> bool:
    return name.casefold().endswith(".safetensors") and not name.startswith((_HF, _YOLO))


def _absolute(name: str) -> str:
    """Return the same MODEL in a form that holds in any working directory."""
    place = name.partition(":")[2]
    if name.startswith(_HF) and place:
        is_local = place.startswith((".", "~")) or Path(place).exists()
        return _HF + _resolve(place) if is_local else name
    if name.startswith(_YOLO) and place:
        return name if is_built_in(place) else _YOLO + _resolve(place)
    file, colon, function = name.rpartition(":")
    if file.endswith(".py"):
        return f"{_resolve(file)}{colon}{function}"
    return _resolve(name) if _is_model_file(name) else name


def _resolve(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())
