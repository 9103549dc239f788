"""Find the output guards that other guards make needless.

A flipped weight spoils a whole channel, and the next layer would spread that to all of its own, so each pair of layers
needs a guard between them. One is enough, on the reader's side, where it catches activation faults too and the tensor
may have been pooled. That holds only while a wild value stays wild, and in its channel, on its way there.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from amhr.engine.exposure import Exposure
from amhr.protect.plan import Plan, Protection

# A ReLU6 or a sigmoid would bring a wild value back within range, and a norm over channels would spread it.
_FAITHFUL = {
    *("relu", "leaky_relu", "silu", "gelu", "hardswish", "mish", "max_pool2d", "batch_norm"),
    *("dropout", "contiguous", "clone", "float", "cat", "chunk", "split"),
}
# Only with a number for each channel, as in a frozen batch norm. A residual sum would spoil the other branch too.
_AFFINE = {"add", "sub", "mul", "div"}


def without_needless_guards(plan: Plan, exposure: Exposure, image: Tensor) -> Plan:
    covered = covered_outputs(plan, exposure, image) & plan.layers.keys()
    layers = {path: plan.layers[path].model_copy(update={"output_guard": None}) for path in covered}
    return plan.model_copy(update={"layers": plan.layers | layers})


def covered_outputs(plan: Plan, exposure: Exposure, image: Tensor) -> set[str]:
    """Return the layers whose output reaches nothing but guarded inputs."""
    trail = _Trail()
    with ExitStack() as hooks:
        for path, usage in exposure.survey.usages.items():
            guarded, module = plan.layers.get(path, Protection()).input_guard is not None, usage.layer.outer
            hooks.enter_context(module.register_forward_pre_hook(partial(trail.enter, guarded), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(trail.leave, path), prepend=True))
        with trail:
            exposure.detector.detect(image)
    return trail.covered


class _Trail(TorchFunctionMode):
    """Follows each layer's output through one inference."""

    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[int, tuple[Tensor, set[str]]] = {}  # holding the tensor keeps its id from being used again
        self._caught: set[str] = set()
        self._escaped: set[str] = set()
        self._depth = 0

    @property
    def covered(self) -> set[str]:
        return self._caught - self._escaped

    def enter(self, guarded: bool, _layer: nn.Module, args: object, kwargs: object) -> None:
        (self._caught if guarded else self._escaped).update(self._of(tree_leaves((args, kwargs))))
        self._depth += 1

    def leave(self, path: str, _layer: nn.Module, _args: object, output: Tensor) -> None:
        self._depth -= 1
        self._sources[id(output)] = output, {path}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        inputs = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        outputs = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        name = getattr(func, "__name__", "").strip("_")
        if self._depth or not (outputs or name == "setitem") or not (sources := self._of(inputs)):
            return result
        by_own_statistics = name == "batch_norm" and (kwargs or {}).get("training")
        maps = sum(each.ndim > 1 and each.numel() > max(each.shape) for each in inputs)
        if (name in _FAITHFUL and not by_own_statistics) or (
            name in _AFFINE and maps == 1 and len({id(x) for x in inputs} & {*self._sources}) == 1
        ):
            self._sources |= {id(each): (each, sources) for each in outputs}
        else:
            self._escaped |= sources
        return result

    def _of(self, values: list[Any]) -> set[str]:
        return {path for each in values if id(each) in self._sources for path in self._sources[id(each)][1]}
