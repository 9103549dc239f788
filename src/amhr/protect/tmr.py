"""Triple modular redundancy for chosen kernels of a convolution or linear layer."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from amhr.protect.channels import channel_axis
from amhr.protect.tracing import is_tracing

VOTE_ON_ALL = 0.75
"""From this share of protected kernels on, voting each other one against itself is faster than regrouping them."""

GEOMETRY = ("kernel_size", "stride", "padding", "dilation", "padding_mode")


def vote(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Return a right value, given that at most one of three replicas is wrong."""
    # A median would return NaN when any replica holds one. A test of `a == b` would let a fault in `c` through
    # wherever the convolution rounds the replicas differently, as PyTorch's does for some shapes.
    return torch.where(((a - b).abs() < (a - c).abs()) | c.isnan(), b, c)


class Tmr(nn.Module):
    """Stands in for a layer, holding and computing three replicas of each protected kernel.

    The replicas are extra outputs of one layer, since optimisers merge equal layers. Its kernels are all the original
    ones, then the second replicas, then the third.
    """

    replicas: nn.Conv2d | nn.Linear
    index: Tensor

    def __init__(self, kernels: int, protected: Sequence[int]) -> None:
        super().__init__()
        self.kernels = kernels
        self.protected = tuple(protected)
        self.register_buffer("index", torch.tensor(self.protected), persistent=False)

    @property
    def weight(self) -> Tensor:
        """Models read their layers' weights and sizes, so these answer as the original's did."""
        return self.replicas.weight[: self.kernels]

    @property
    def bias(self) -> Tensor | None:
        return None if self.replicas.bias is None else self.replicas.bias[: self.kernels]

    def channel(self, kernel: int, replica: int) -> int:
        """Return the output channel of `replicas` that holds this copy of a kernel. An unprotected one has one copy."""
        if replica == 0 or kernel not in self.protected:
            return kernel
        return self.kernels + (replica - 1) * len(self.protected) + self.protected.index(kernel)

    def copy_in(self, channel: int) -> tuple[int, int]:
        """Return the kernel and the replica that this output channel of `replicas` holds."""
        if channel < self.kernels:
            return channel, 0
        later, which = divmod(channel - self.kernels, len(self.protected))
        return self.protected[which], 1 + later

    def forward(self, input: Tensor) -> Tensor:
        axis, y = channel_axis(self.replicas), self.replicas(input)
        kernels, count = self.kernels, len(self.protected)
        ends = (0, kernels, kernels + count, kernels + 2 * count)
        first, second, third = (y.narrow(axis, start, end - start) for start, end in pairwise(ends))
        # Where these two agree, the voter gives their value whatever the first holds. A graph cannot ask.
        if not is_tracing() and torch.equal(second, third):
            return first.index_copy(axis, self.index, third)
        if count >= VOTE_ON_ALL * kernels:
            own, extra = torch.arange(kernels, device=y.device), torch.arange(count, device=y.device) + kernels
            places = (own.index_copy(0, self.index, each) for each in (extra, extra + count))
            return vote(first, *(y.index_select(axis, each) for each in places))
        return first.index_copy(axis, self.index, vote(first.index_select(axis, self.index), second, third))

    def extra_repr(self) -> str:
        return f"{len(self.protected)} of {self.kernels} kernels protected"

    def _sources(self) -> Tensor:
        """Return the original kernel that each of the replicas' copies."""
        return torch.cat([torch.arange(self.kernels), self.index, self.index])

    def _fill(self, replicas: nn.Conv2d | nn.Linear, original: nn.Conv2d | nn.Linear) -> None:
        self.replicas = replicas
        replicas.weight = nn.Parameter(original.weight.detach()[self._sources()])
        replicas.bias = None if original.bias is None else nn.Parameter(original.bias.detach()[self._sources()])


class TmrConv2d(Tmr):
    inputs: Tensor | None

    def __init__(self, conv: nn.Conv2d, protected: Sequence[int]) -> None:
        super().__init__(conv.out_channels, protected)
        kernels, inputs, width = self._sources(), None, conv.in_channels // conv.groups
        if conv.groups > 1:
            # Groups must stay equal in size, so each kernel becomes a group and is handed the channels that it reads.
            group = kernels // (conv.out_channels // conv.groups)
            inputs = (group[:, None] * width + torch.arange(width)).flatten()
        self.register_buffer("inputs", inputs, persistent=False)

        groups = 1 if inputs is None else len(kernels)
        geometry = {name: getattr(conv, name) for name in GEOMETRY}
        vars(self).update(geometry, in_channels=conv.in_channels, out_channels=conv.out_channels, groups=conv.groups)
        self._fill(nn.Conv2d(width * groups, len(kernels), groups=groups, device="meta", **geometry), conv)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input if self.inputs is None else input.index_select(-3, self.inputs))


class TmrLinear(Tmr):
    """A kernel is one output feature."""

    def __init__(self, linear: nn.Linear, protected: Sequence[int]) -> None:
        super().__init__(linear.out_features, protected)
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self._fill(nn.Linear(linear.in_features, len(self._sources()), device="meta"), linear)
        # Where it finds no hook, nn.TransformerEncoderLayer takes its layers' weights and never calls them.
        self.register_forward_pre_hook(_keep_called)


def _keep_called(_module: nn.Module, _args: object) -> None:
    return None
