"""`model.safetensors` and `hardened.safetensors`: weights, and what is needed to build the model around them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from amhr.detectors.adapters import adapt
from amhr.detectors.detector import Detector
from amhr.detectors.trainable.blueprint import Blueprint
from amhr.detectors.trainable.catalogue import blank, blueprint_of
from amhr.detectors.weights import encode_weights, load_weights, read_weights
from amhr.detectors.zoo import recognise, skeleton
from amhr.errors import InputError
from amhr.protect.apply import apply_plan
from amhr.protect.plan import Plan
from amhr.stored import Versioned

HEADER_KEY = "amhr"


class Header(Versioned):
    """The base model is built from `blueprint`, or by `architecture` in the zoo, or else by the user's own code."""

    architecture: str | None = None
    classes: Annotated[int | None, Field(ge=0, le=100_000)] = None
    blueprint: Blueprint | None = None
    plan: Plan | None = None


def encode_trained(blueprint: Blueprint, state: Mapping[str, Tensor]) -> bytes:
    return encode_weights(state, {HEADER_KEY: Header(blueprint=blueprint).model_dump_json()})


def encode_hardened(original: Detector, hardened: nn.Module, plan: Plan) -> bytes:
    blueprint = blueprint_of(original.model)
    architecture = None if blueprint else recognise(original)
    header = Header(architecture=architecture, classes=original.classes(), blueprint=blueprint, plan=plan)
    return encode_weights(hardened.state_dict(), {HEADER_KEY: header.model_dump_json()})


def read_model(path: Path, base: Detector | None) -> Detector:
    state, metadata = read_weights(path)
    if HEADER_KEY not in metadata:
        raise InputError(
            f"{path} holds weights but does not say for which model. "
            f"Name the model and pass the file as its weights, as in: torchvision:ssd300_vgg16 --weights {path}"
        )
    header = Header.parse(metadata[HEADER_KEY], path)
    if base is not None and header.plan is None:
        raise InputError(f"--base is only for a hardened file, and {path} is not hardened. Leave it out.")
    base = base or adapt(_base_model(header, path), str(path))
    model = base.model if header.plan is None else apply_plan(base.model, header.plan, blank=True)
    load_weights(model, state, path)
    return replace(base, model=model, name=str(path))


def _base_model(header: Header, path: Path) -> nn.Module:
    if header.blueprint is not None:
        return blank(header.blueprint)
    if header.architecture is None or header.classes is None:
        raise InputError(
            f"{path} was hardened from a model that amhr cannot build by itself. "
            "Name that model with --base, as in --base file.py:factory."
        )
    return skeleton(header.architecture, header.classes)
