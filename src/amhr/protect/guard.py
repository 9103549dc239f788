"""Range guards: a value outside its channel's calibrated range gives way to the channel's typical one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from amhr.protect.plan import Protection, Ranges
from amhr.protect.tracing import is_tracing

SIDES = ("input_guard", "output_guard")


class Firings(NamedTuple):
    """The calls in which a guard fired, and the values that it replaced in them."""

    calls: int = 0
    values: int = 0


def inside(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    # NaN fails both comparisons, in every runtime. It would pass a clamp in some, and a test of its own costs a pass.
    return (x >= low) & (x <= high)


def screen(x: Tensor, low: Tensor, high: Tensor, typical: Tensor) -> tuple[Tensor, int]:
    """Return `x` guarded, and how many values that replaced. With none to replace, `x` is only read."""
    if not x.numel():
        return x, 0
    axis = x.ndim - low.ndim
    others = [each for each in range(x.ndim) if each != axis]
    extremes = torch.stack([x.amin(others), x.amax(others)]) if others else x[None]
    channels = (~inside(extremes, low.flatten(), high.flatten())).any(0).nonzero()[:, 0]
    if not len(channels):
        return x, 0
    if 8 * len(channels) > len(low):
        wrong = ~inside(x, low, high)
        return torch.where(wrong, typical, x), int(wrong.count_nonzero())
    at: Any = (*[slice(None)] * axis, channels)
    guarded, wrong = x.clone(), ~inside(x[at], low[channels], high[channels])
    guarded[at] = torch.where(wrong, typical[channels], x[at])
    return guarded, int(wrong.count_nonzero())


_OP = "amhr::guard"
torch.library.define(_OP, "(Tensor x, Tensor low, Tensor high, Tensor typical) -> Tensor")
torch.library.impl(_OP, "default", lambda *tensors: screen(*tensors)[0])
torch.library.register_fake(_OP, lambda x, *_: torch.empty_like(x))
GUARD_OP = torch.ops.amhr.guard


class Guard(nn.Module):
    """Guards the channels along `axis`, which counts from the end. A traced graph holds plain comparisons."""

    low: Tensor
    high: Tensor
    typical: Tensor

    def __init__(self, ranges: Ranges, axis: int) -> None:
        super().__init__()
        for name, values in ranges:
            self.register_buffer(name, torch.tensor(values).view(-1, *[1] * (-1 - axis)))
        self._firings = Firings()
        self._as_one_op = False

    def forward(self, x: Tensor) -> Tensor:
        if self._as_one_op:
            return GUARD_OP(x, self.low, self.high, self.typical)
        if is_tracing():
            return torch.where(inside(x, self.low, self.high), x, self.typical)
        x, replaced = screen(x, self.low, self.high, self.typical)
        if replaced:
            self._firings = Firings(self._firings.calls + 1, self._firings.values + replaced)
        return x


def attach_guards(layer: nn.Module, protection: Protection, axis: int) -> None:
    """Hooks leave the layer its class and its attributes, whatever the model asks of it.

    They run before the user's own hooks, on the tensors that faults hit and that were calibrated.
    """
    if protection.input_guard:
        layer.input_guard = Guard(protection.input_guard, axis)
        layer.register_forward_pre_hook(_guard_input, with_kwargs=True, prepend=True)
    if protection.output_guard:
        layer.output_guard = Guard(protection.output_guard, axis)
        layer.register_forward_hook(_guard_output, prepend=True)


def _guard_input(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return (layer.input_guard(args[0] if args else kwargs.pop("input")), *args[1:]), kwargs


def _guard_output(layer: Any, _args: object, value: Tensor) -> Tensor:
    return layer.output_guard(value)


def find_guards(model: nn.Module) -> dict[str, Guard]:
    return {path: module for path, module in model.named_modules() if isinstance(module, Guard)}


def guard_counts(model: nn.Module, *, reset: bool = False) -> dict[str, Firings]:
    """Return how often each guard of a hardened model has fired, by its path. `reset` starts the counts anew."""
    guards = find_guards(model)
    counts = {path: guard._firings for path, guard in guards.items()}
    for guard in guards.values() if reset else ():
        guard._firings = Firings()
    return counts


@contextmanager
def guards_as_single_ops(model: nn.Module) -> Iterator[None]:
    """Let a trace hold `GUARD_OP`, which runs as fast as the module does but may return its own input."""
    guards = find_guards(model).values()
    try:
        for guard in guards:
            guard._as_one_op = True
        yield
    finally:
        for guard in guards:
            guard._as_one_op = False
