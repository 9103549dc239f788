"""Get an ImageNet network from timm. Its weights are random only when that was asked for."""

import os
from pathlib import Path
from typing import Any

from amhr.detectors.weights import read_weights
from amhr.errors import InputError, first_line

IMAGENET, RANDOM = "imagenet", "random"

_FILE = "model.safetensors"


def backbone(name: str, channels: int, weights: str) -> Any:
    """`weights` is `imagenet`, `random` or a file. timm fits the first layer to other than three channels."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm  # it takes a second, which other models should not pay

    if weights == RANDOM:
        return timm.create_model(name, in_chans=channels)
    file = _download(f"timm/{name}") if weights == IMAGENET else Path(weights).expanduser()
    overlay = {"state_dict": read_weights(file)[0]}
    try:
        return timm.create_model(name, pretrained=True, in_chans=channels, pretrained_cfg_overlay=overlay)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{file} does not hold the weights of timm/{name}. Give that repository's {_FILE}.") from error


def _download(repository: str) -> Path:
    """A copy in Hugging Face's cache is used without asking the network, so a run resumes from the same weights."""
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(repository, _FILE)
    try:
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # the hub's client fails with the errors of whichever HTTP library it uses
        raise InputError(
            f"The ImageNet weights {repository} could not be downloaded from Hugging Face: {first_line(error):.120}. "
            f"Give that repository's {_FILE} with --backbone FILE, or do without them with --backbone random."
        ) from error
