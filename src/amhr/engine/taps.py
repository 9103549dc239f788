"""Reach into a model's tensors for one inference, and leave no trace afterwards."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from amhr.engine.layers import Layer
from amhr.faults.fault import Place

Tap = Callable[[Place, Tensor], Tensor | None]


@contextmanager
def tapping(layers: Iterable[Layer], tap: Tap) -> Iterator[None]:
    """Show `tap` each input and output of these layers. If it returns another tensor, that is used instead.

    A new input is written over the old, so every later reader of that tensor sees it too.
    """
    calls: Counter[str] = Counter()

    def before(path: str, _module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        calls[path] += 1
        value = args[0] if args else kwargs.pop("input")
        new = tap(Place("activation", path, calls[path] - 1), value)
        if new is not None and new is not value:
            if not is_writable(value):
                return (new, *args[1:]), kwargs
            if not torch.compiler.is_exporting():
                # The tensor may outlive the inference, as the caller's image or a cached embedding does.
                stack.callback(value.copy_, value.clone())
            value.copy_(new)
        return (value, *args[1:]), kwargs

    def after(path: str, _module: nn.Module, _args: object, value: Tensor) -> Tensor | None:
        return tap(Place("feature", path, calls[path] - 1), value)

    with ExitStack() as stack:
        for layer in layers:
            # A fault comes before the guard that is there to catch it.
            reading = layer.outer.register_forward_pre_hook(partial(before, layer.path), with_kwargs=True, prepend=True)
            stack.enter_context(reading)
            stack.enter_context(layer.module.register_forward_hook(partial(after, layer.path), prepend=True))
        yield


def is_writable(value: Tensor) -> bool:
    """A parameter that a layer reads is not an activation buffer, and an expanded tensor shares its elements."""
    expanded = any(stride == 0 and size > 1 for stride, size in zip(value.stride(), value.shape, strict=True))
    return not (expanded or isinstance(value, nn.Parameter) or isinstance(value._base, nn.Parameter))


@contextmanager
def swapping(pairs: Iterable[tuple[Tensor, Tensor]]) -> Iterator[None]:
    """Let each of a model's tensors show other values. The memory that holds its own is never written."""
    with ExitStack() as stack:
        for tensor, values in pairs:
            stack.callback(setattr, tensor, "data", tensor.data)
            tensor.data = values
        yield
