"""The same scene in other light."""

from collections.abc import Callable

from torch import Tensor

_CHANGES: dict[str, Callable[[Tensor, float], Tensor]] = {
    "as stored": lambda image, _: image,
    "brighter": lambda image, factor: image * factor,
    "darker": lambda image, factor: image / factor,
    "higher contrast": lambda image, factor: (image - image.mean()) * factor + image.mean(),
}
LIGHTINGS = tuple(_CHANGES)


def relit(image: Tensor, lighting: str, factor: float) -> Tensor:
    return _CHANGES[lighting](image, factor).clamp(0, 1)
