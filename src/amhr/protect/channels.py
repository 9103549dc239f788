"""The layers that hold kernels, and where their tensors keep the channels."""

from torch import Tensor, nn

Weighted = nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d | nn.Linear


def channel_axis(layer: Weighted) -> int:
    """Count from the end, since a layer takes any number of leading axes."""
    return -1 if isinstance(layer, nn.Linear) else -1 - len(layer.kernel_size)


def channel_counts(layer: Weighted) -> tuple[int, int]:
    """Return the channels that the layer reads, and those that it writes."""
    if isinstance(layer, nn.Linear):
        return layer.in_features, layer.out_features
    return layer.in_channels, layer.out_channels


def by_channel(value: Tensor, layer: Weighted) -> Tensor:
    """Return the layer's input or output as [channels, positions]."""
    axis = channel_axis(layer)
    return value.movedim(axis, 0).reshape(value.shape[axis], -1)
