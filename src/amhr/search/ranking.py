"""Order a layer's kernels by how much they matter."""

from torch import Tensor, nn


def rank_by_weight_sum(weight: Tensor, norm: nn.Module | None) -> list[int]:
    """Return the kernels by falling L1 norm, with the norm that follows them folded in."""
    sums = weight.detach().double().abs().flatten(1).sum(1)
    if (variance := getattr(norm, "running_var", None)) is not None:
        sums /= (variance + getattr(norm, "eps", 1e-5)).sqrt()
    if (gain := getattr(norm, "weight", None)) is not None and gain.shape == sums.shape:
        sums *= gain.detach().abs()
    return sums.argsort(descending=True, stable=True).tolist()
