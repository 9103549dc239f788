"""Order a layer's kernels by how much they matter."""

from torch import Tensor

from amhr.engine.survey import BatchNorm


def rank_by_weight_sum(weight: Tensor, norm: BatchNorm | None) -> list[int]:
    """Return the kernels by falling L1 norm, with the batch norm that follows them folded in."""
    sums = weight.detach().double().abs().flatten(1).sum(1)
    if norm is not None and norm.running_var is not None:
        sums /= (norm.running_var + norm.eps).sqrt()
    if norm is not None and norm.weight is not None:
        sums *= norm.weight.detach().abs()
    return sums.argsort(descending=True, stable=True).tolist()
