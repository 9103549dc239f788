"""One optimiser step at a time, and all the state that the next one needs."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from amhr.detectors.vision import replaced
from amhr.errors import InputError
from amhr.training.mosaics import Example

WARM_UP = 0.05
WEIGHT_DECAY = 0.05
LARGEST_GRADIENT = 10.0

_MOMENTS = "optimiser."


def has_bfloat16(device: torch.device) -> bool:
    """Say whether the hardware computes in bfloat16. Emulating it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class Trainer:
    """AdamW on a detector whose `backbone` may run in bfloat16. `slower` modules get a share of the `rate`."""

    def __init__(
        self,
        model: nn.Module,
        slower: Mapping[nn.Module, float],
        frozen: Collection[nn.Module],
        rate: float,
        device: torch.device,
        mixed: bool,
    ) -> None:
        self._model: Any = model.train().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device, self._mixed = device, mixed
        for module in frozen:
            module.requires_grad_(False).eval()
        shares = {parameter: share for module, share in slower.items() for parameter in module.parameters()}
        self._parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}
        groups = defaultdict(list)
        for each in self._parameters.values():
            groups[rate * shares.get(each, 1), WEIGHT_DECAY if each.ndim > 1 else 0].append(each)
        self._optimiser = torch.optim.AdamW(
            [{"params": group, "peak": peak, "weight_decay": decay} for (peak, decay), group in groups.items()],
            fused=True,
        )

    def step(self, batch: Sequence[Example], done: float) -> float:
        """Learn from the batch at the rate for this share of the training, and return its loss."""
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * min(0.02 + done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        images, targets = tree_map(lambda tensor: tensor.to(self._device), list(zip(*batch, strict=True)))
        losses = replaced(self._model, backbone=self._backbone)(list(images), list(targets))
        loss = torch.stack(list(losses.values())).sum()
        self._optimiser.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(self._parameters.values(), LARGEST_GRADIENT).isfinite():
            raise InputError("Training diverged: a gradient is not finite. Start again with a lower --learning-rate.")
        self._optimiser.step()
        return loss.item()

    def _backbone(self, batch: Tensor) -> Any:
        # torchvision makes anchors in the type of the feature maps, and bfloat16 would put them pixels out of place.
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed):
            levels = self._model.backbone(batch.contiguous(memory_format=torch.channels_last))
        return tree_map(Tensor.float, levels)

    def weights(self) -> dict[str, Tensor]:
        """Return a copy of the model's state, on the CPU."""
        return {
            name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in self._model.state_dict().items()
        }

    def state(self) -> dict[str, Tensor]:
        return self.weights() | {
            f"{_MOMENTS}{name}/{kind}": value.cpu()
            for name, parameter in self._parameters.items()
            for kind, value in self._optimiser.state[parameter].items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._model.load_state_dict({key: value for key, value in state.items() if not key.startswith(_MOMENTS)})
        for key, value in state.items():
            if key.startswith(_MOMENTS):
                name, _, kind = key.removeprefix(_MOMENTS).rpartition("/")
                parameter = self._parameters[name]
                # The fused optimiser reads memory in order, so a moment must be laid out as its parameter is.
                moment = torch.empty_like(parameter).copy_(value) if value.ndim else value.to(self._device)
                self._optimiser.state[parameter][kind] = moment
