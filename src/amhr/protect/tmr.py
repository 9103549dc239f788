"""Triple modular redundancy for chosen kernels of a convolution."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def vote(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Return a right value, given that at most one of three replicas is wrong."""
    # A median would return NaN when any replica holds one. A test of `a == b` would let a fault in `c` through
    # wherever the convolution rounds the replicas differently, as PyTorch's does for some shapes.
    return torch.where(((a - b).abs() < (a - c).abs()) | c.isnan(), b, c)


class TmrConv2d(nn.Module):
    """Stands in for a convolution, holding and computing three replicas of each protected kernel.

    The replicas are extra output channels of one convolution, since optimisers merge equal convolutions. Its channels
    are all the original kernels, then the second replicas, then the third.
    """

    index: Tensor
    inputs: Tensor | None

    def __init__(self, conv: nn.Conv2d, protected: Sequence[int]) -> None:
        super().__init__()
        self.out_channels = conv.out_channels
        self.protected = tuple(protected)
        self.register_buffer("index", torch.tensor(self.protected), persistent=False)

        kernels = torch.cat([torch.arange(conv.out_channels), self.index, self.index])
        inputs, width = None, conv.in_channels // conv.groups
        if conv.groups > 1:
            # Groups must stay equal in size, so each kernel becomes a group and is handed the channels that it reads.
            group = kernels // (conv.out_channels // conv.groups)
            inputs = (group[:, None] * width + torch.arange(width)).flatten()
        self.register_buffer("inputs", inputs, persistent=False)

        groups = 1 if inputs is None else len(kernels)
        geometry = {
            name: getattr(conv, name) for name in ("kernel_size", "stride", "padding", "dilation", "padding_mode")
        }
        vars(self).update(geometry, in_channels=conv.in_channels, groups=conv.groups)
        self.replicas = nn.Conv2d(
            width * groups, len(kernels), groups=groups, bias=conv.bias is not None, device="meta", **geometry
        )
        self.replicas.weight = nn.Parameter(conv.weight.detach()[kernels])
        if conv.bias is not None:
            self.replicas.bias = nn.Parameter(conv.bias.detach()[kernels])

    @property
    def weight(self) -> Tensor:
        """Models read their layers' weights and sizes, so these answer as the original's did."""
        return self.replicas.weight[: self.out_channels]

    @property
    def bias(self) -> Tensor | None:
        return None if self.replicas.bias is None else self.replicas.bias[: self.out_channels]

    def channel(self, kernel: int, replica: int) -> int:
        """Return the output channel of `replicas` that holds this copy of a kernel. An unprotected one has one copy."""
        if replica == 0 or kernel not in self.protected:
            return kernel
        return self.out_channels + (replica - 1) * len(self.protected) + self.protected.index(kernel)

    def forward(self, x: Tensor) -> Tensor:
        y = self.replicas(x if self.inputs is None else x.index_select(1, self.inputs))
        first, second, third = y.split([self.out_channels, len(self.protected), len(self.protected)], 1)
        return first.index_copy(1, self.index, vote(first.index_select(1, self.index), second, third))

    def extra_repr(self) -> str:
        return f"{len(self.protected)} of {self.out_channels} kernels protected"
