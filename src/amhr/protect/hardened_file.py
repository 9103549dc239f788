"""`hardened.safetensors`: the hardened weights, and what is needed to build the model around them."""

from dataclasses import replace
from pathlib import Path

from pydantic import Field
from torch import nn

from amhr.detectors.adapters import adapt
from amhr.detectors.detector import Detector
from amhr.detectors.weights import encode_weights, load_weights, read_weights
from amhr.detectors.zoo import recognise, skeleton
from amhr.errors import InputError
from amhr.protect.apply import apply_plan
from amhr.protect.plan import Plan
from amhr.stored import Versioned

_KEY = "amhr"


class Header(Versioned):
    """`architecture` is a name in the zoo, or None when only the user's own code can build the base model."""

    architecture: str | None
    classes: int | None = Field(ge=0, le=100_000)
    plan: Plan


def encode_hardened(original: Detector, hardened: nn.Module, plan: Plan) -> bytes:
    header = Header(architecture=recognise(original), classes=original.classes(), plan=plan)
    return encode_weights(hardened.state_dict(), {_KEY: header.model_dump_json()})


def read_hardened(path: Path, base: Detector | None) -> Detector:
    state, metadata = read_weights(path)
    if _KEY not in metadata:
        raise InputError(
            f"{path} holds weights but does not say for which model. "
            f"Name the model and pass the file as its weights, as in: torchvision:ssd300_vgg16 --weights {path}"
        )
    header = Header.parse(metadata[_KEY], path)
    if base is None:
        if header.architecture is None or header.classes is None:
            raise InputError(
                f"{path} was hardened from a model that amhr cannot build by itself. "
                "Name that model with --base, as in --base file.py:factory."
            )
        base = adapt(skeleton(header.architecture, header.classes), header.architecture)
    model = apply_plan(base.model, header.plan, blank=True)
    load_weights(model, state, path)
    return replace(base, model=model, name=str(path))
