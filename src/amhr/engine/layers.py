"""The layers that faults can hit, and a way to tap their outputs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial

from torch import Size, Tensor, nn

from amhr.errors import InputError, suggestion
from amhr.faults.fault import Fault, Output
from amhr.protect.tmr import TmrConv2d

Weighted = nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d | nn.Linear
Tap = Callable[[Output, Tensor], Tensor | None]


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or linear layer. In a hardened one, `module` computes the replicas that `tmr` then votes on."""

    path: str
    module: Weighted = field(repr=False)
    tmr: TmrConv2d | None = field(default=None, repr=False)

    @property
    def kernels(self) -> int:
        """The output channels or features, with no replica counted."""
        if isinstance(self.module, nn.Linear):
            return self.module.out_features
        return self.module.out_channels if self.tmr is None else self.tmr.out_channels

    def shape(self, stored: Size) -> tuple[int, ...]:
        """Return the shape that faults are drawn over, given the module's output: no image axis and no replicas."""
        shape = tuple(stored[1:] if stored[0] == 1 and len(stored) > 1 else stored)
        return shape if self.tmr is None else (*shape[:-3], self.kernels, *shape[-2:])

    def locate(self, fault: Fault, stored: Size) -> tuple[int, ...]:
        """Return the index that a fault hits in the module's output."""
        shape, index = self.shape(stored), fault.index
        if len(index) != len(shape) or not all(0 <= at < size for at, size in zip(index, shape, strict=True)):
            raise InputError(f"Index {list(index)} is outside the output of {self.path}, which is {list(shape)}.")
        if self.tmr is not None:
            index = (*index[:-3], self.tmr.channel(index[-3], fault.replica), *index[-2:])
        return (0,) * (len(stored) - len(index)) + index


def find_layers(model: nn.Module) -> list[Layer]:
    voters: dict[nn.Module, tuple[str, TmrConv2d | None]] = {
        module.replicas: (path, module) for path, module in model.named_modules() if isinstance(module, TmrConv2d)
    }
    layers = []
    for path, module in model.named_modules():
        if isinstance(module, Weighted):
            path, tmr = voters.get(module, (path, None))
            layers.append(Layer(path, module, tmr))
    return layers


def match_layers(paths: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return the paths that match any pattern, in their own order; all of them when there is no pattern."""
    for pattern in patterns:
        if not any(fnmatchcase(path, pattern) for path in paths):
            parents = {f"{path[:end]}.*" for path in paths for end, letter in enumerate(path) if letter == "."}
            hint = suggestion(pattern, [*paths, *sorted(parents)])
            raise InputError(f"No layer matches {pattern!r}.{hint} `amhr inspect` lists all {len(paths)}.")
    return [path for path in paths if not patterns or any(fnmatchcase(path, pattern) for pattern in patterns)]


@contextmanager
def tapping(layers: Iterable[Layer], tap: Tap) -> Iterator[None]:
    """Show `tap` each output of these layers during one inference. If it returns a tensor, that is used instead."""
    calls: Counter[str] = Counter()

    def hook(path: str, _module: nn.Module, _inputs: object, value: Tensor) -> Tensor | None:
        calls[path] += 1
        return tap(Output(path, calls[path] - 1), value)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.module.register_forward_hook(partial(hook, layer.path)))
        yield
