"""`hardened.safetensors`: the hardened weights, and what is needed to build the model around them."""

from pathlib import Path

from pydantic import Field
from torch import nn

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
    classes: int = Field(gt=0, le=100_000)
    plan: Plan


def encode_hardened(original: Detector, hardened: nn.Module, plan: Plan) -> bytes:
    header = Header(architecture=recognise(original), classes=original.classes(), plan=plan)
    return encode_weights(hardened.state_dict(), {_KEY: header.model_dump_json()})


def read_hardened(path: Path, base: nn.Module | None) -> nn.Module:
    state, metadata = read_weights(path)
    if _KEY not in metadata:
        raise InputError(
            f"{path} holds weights but does not say for which model. "
            f"Name the model and pass the file as its weights, as in: torchvision:ssd300_vgg16 --weights {path}"
        )
    header = Header.parse(metadata[_KEY], path)
    if base is None:
        if header.architecture is None:
            raise InputError(f"{path} was hardened from your own model. Open it with --base file.py:factory.")
        base = skeleton(header.architecture, header.classes)
    model = apply_plan(base, header.plan)
    load_weights(model, state, path)
    return model
