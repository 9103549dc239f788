"""Let a job use the caller's model, and hand it back as it came."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import signature
from typing import Any, cast

import torch
from torch import nn

from amhr.data.dataset import Dataset
from amhr.detectors.adapters import as_detector
from amhr.errors import InputError


@contextmanager
def borrowed(model: nn.Module) -> Iterator[None]:
    """Undo what the model remembers of its runs: a cache, a count, or a pruned weight computed under a fault."""
    saved = [(vars(module), dict(vars(module))) for module in model.modules()]
    try:
        with torch.inference_mode(False):  # its tensors could be neither told apart nor restored
            yield
    finally:
        for attributes, original in saved:
            attributes.clear()
            attributes.update(original)


def borrowing[F: Callable[..., Any]](job: F) -> F:
    """Wrap a job whose arguments start with a detector and, if it takes any, the data."""

    @wraps(job)
    def wrapped(detector: object, *arguments: object, **options: object) -> object:
        given = signature(job).bind_partial(detector, *arguments, **options).arguments
        if "data" in given:
            require_dataset(given["data"])
        with borrowed(as_detector(detector).model):
            return job(detector, *arguments, **options)

    return cast(F, wrapped)


def require_dataset(data: object) -> None:
    if not isinstance(data, Dataset):
        raise InputError(f"Expected a dataset, and got {type(data).__name__}. Open it with amhr.load_dataset.")
