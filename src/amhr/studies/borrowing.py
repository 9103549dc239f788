"""Let a job use the caller's model, and hand it back as it came."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import signature
from typing import Any, cast

import torch
from torch import nn

from amhr.detectors.adapters import as_detector
from amhr.studies.fitting import fit_data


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
    """Wrap a job whose arguments start with a detector and, if it takes any, the data, which is fitted to it."""

    @wraps(job)
    def wrapped(detector: object, *arguments: object, **options: object) -> object:
        given = signature(job).bind_partial(detector, *arguments, **options)
        adapted = as_detector(detector)
        with borrowed(adapted.model):
            if "data" in given.arguments:
                given.arguments["data"] = fit_data(adapted, given.arguments["data"])
            return job(*given.args, **given.kwargs)

    return cast(F, wrapped)
