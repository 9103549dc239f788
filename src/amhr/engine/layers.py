"""The layers that faults can hit, and the tensors that they store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from torch import Size, Tensor, nn

from amhr.errors import InputError, suggestion
from amhr.faults.fault import Fault, Place
from amhr.protect.channels import Weighted, channel_axis, channel_counts
from amhr.protect.guard import find_guards
from amhr.protect.tmr import Tmr


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or linear layer. In a hardened one, `module` computes the replicas that `tmr` then votes on.

    `norm`, at `norm_path`, is the normalisation that reads its output. With `per_roi`, its tensors' first axis counts
    regions of interest.
    """

    path: str
    module: Weighted = field(repr=False)
    tmr: Tmr | None = field(default=None, repr=False)
    norm: nn.Module | None = field(default=None, repr=False)
    norm_path: str = ""
    per_roi: bool = False

    @property
    def outer(self) -> nn.Module:
        """The module that the rest of the model calls."""
        return self.module if self.tmr is None else self.tmr

    @property
    def kernels(self) -> int:
        """The output channels or features, with no replica counted."""
        return channel_counts(self.module)[1] if self.tmr is None else self.tmr.kernels

    @property
    def bounds(self) -> dict[Place, Tensor]:
        """The tensors of the layer's guards."""
        guards = find_guards(self.outer).items()
        return {
            Place("weight", self.path, 0, n): each for side, guard in guards for n, each in guard.named_buffers(side)
        }

    def weights(self, with_norm: bool = True) -> dict[Place, Tensor]:
        """Return the layer's own parameters by name and, `with_norm`, its norm's tensors and its guards' bounds."""
        named: list[tuple[str, Tensor]] = list(self.module.named_parameters())
        if self.norm is not None and with_norm:
            named += [*self.norm.named_parameters(self.norm_path), *self.norm.named_buffers(self.norm_path)]
        own = {Place("weight", self.path, 0, name): tensor for name, tensor in named if tensor.is_floating_point()}
        return own | self.bounds if with_norm else own

    def shape(self, place: Place, stored: Size) -> tuple[int, ...]:
        """Return the shape that faults are drawn over, given the stored one: no image axis and no replicas."""
        has_image_axis = place.site != "weight" and not self.per_roi and len(stored) > 1 and stored[0] == 1
        shape = list(stored[has_image_axis:])
        if (axis := self._replica_axis(place)) is not None:
            shape[axis] = self.kernels
        return tuple(shape)

    def locate(self, fault: Fault, stored: Size) -> tuple[int, ...] | None:
        """Return the index that a fault hits in the stored tensor, or None when this image lacks its RoI."""
        shape, index = self.shape(fault.place, stored), list(fault.index)
        open_ended = fault.place.site != "weight" and (self.per_roi or not stored[0])
        fits = len(index) == len(shape) and min(index, default=0) >= 0
        if not fits or any(at >= size for at, size in zip(index[open_ended:], shape[open_ended:], strict=True)):
            raise InputError(f"Index {index} is outside {fault.place}, which is {list(shape)}.")
        if open_ended and index[0] >= shape[0]:
            return None
        if self.tmr is not None and (axis := self._replica_axis(fault.place)) is not None:
            index[axis] = self.tmr.channel(index[axis], fault.replica)
        return (0,) * (len(stored) - len(index)) + tuple(index)

    def _replica_axis(self, place: Place) -> int | None:
        return None if self.tmr is None else self.kernel_axis(place)

    def kernel_axis(self, place: Place) -> int | None:
        """Return the axis of a stored tensor that counts the kernels, or None when TMR does not cover that tensor."""
        if place.site == "feature":
            return channel_axis(self.module)
        return 0 if place.parameter in ("weight", "bias") else None


def find_layers(model: nn.Module) -> list[Layer]:
    voters: dict[nn.Module, tuple[str, Tmr | None]] = {
        module.replicas: (path, module) for path, module in model.named_modules() if isinstance(module, Tmr)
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
        if not any(matches(path, [pattern]) for path in paths):
            parents = {f"{path[:end]}.*" for path in paths for end, letter in enumerate(path) if letter == "."}
            hint = suggestion(pattern, [*paths, *sorted(parents)])
            raise InputError(f"No layer matches {pattern!r}.{hint} `amhr inspect` lists all {len(paths)}.")
    return [path for path in paths if matches(path, patterns)]


def matches(path: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(path == pattern or fnmatchcase(path, pattern) for pattern in patterns)
