"""Read and write weights, never running code from a file."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from amhr.errors import InputError, first_line


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata of a safetensors file or a weights-only `.pth`."""
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist. Check the path.")
    if path.suffix.casefold() == ".safetensors":
        try:
            with safetensors.safe_open(path, "pt") as file:
                return {name: file.get_tensor(name) for name in list(file.keys())}, file.metadata() or {}
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is not a whole safetensors file ({first_line(error)}). Copy it again.") from None
    way_out = "Save the weights with torch.save(model.state_dict(), ...) or as .safetensors."
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # the unpickler fails with a different type for each kind of foreign file
        raise InputError(f"{path} is not a weights-only PyTorch file. {way_out}") from None
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise InputError(f"{path} holds more than a model's weights, as a training checkpoint does. {way_out}")
    return state, {}


def encode_weights(state: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # safetensors refuses tensors that share memory, as tied weights do.
    tensors = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
    return safetensors.torch.save(tensors, metadata)


def load_weights(model: nn.Module, state: Mapping[str, Tensor], place: object) -> None:
    """Make these tensors the model's, as float32, or say which one does not fit."""
    widened = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in state.items()}
    try:
        model.load_state_dict(widened, assign=True)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"{place} does not fit this architecture. Check which model it is for. {cause:.200}") from None
