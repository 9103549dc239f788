"""What hardening really costs, measured on both models."""

import time
from contextlib import ExitStack
from statistics import median

from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from amhr.detectors.detector import Detector
from amhr.protect.guard import find_guards
from amhr.stored import Record

GUARD_FLOPS = 2
"""A guard compares each value with two bounds."""
MIN_TIMINGS = 9
MIN_TIMING_SECONDS = 1.0


class Cost(Record):
    """`alpha` is the protected share of the chosen layers' FLOPs. The ratios are for the whole model."""

    alpha: float
    flops_ratio: float
    memory_ratio: float
    latency_ratio: float


def measure_cost(original: Detector, hardened: Detector, image: Tensor, alpha: float) -> Cost:
    return Cost(
        alpha=alpha,
        flops_ratio=_flops(hardened, image) / _flops(original, image),  # these passes also warm both models up
        memory_ratio=_bytes(hardened.model) / _bytes(original.model),
        latency_ratio=latency_ratio(original, hardened, image),
    )


def _flops(detector: Detector, image: Tensor) -> int:
    guarded: list[int] = []
    with FlopCounterMode(display=False) as counter, ExitStack() as hooks:
        for guard in find_guards(detector.model).values():
            hooks.enter_context(guard.register_forward_hook(lambda _, __, value: guarded.append(value.numel())))
        detector.detect(image)
    return counter.get_total_flops() + GUARD_FLOPS * sum(guarded)


def _bytes(model: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


def latency_ratio(original: Detector, hardened: Detector, image: Tensor) -> float:
    # Taking turns lets a change in the machine's load hit both alike.
    ratios: list[float] = []
    deadline = time.perf_counter() + MIN_TIMING_SECONDS
    while len(ratios) < MIN_TIMINGS or time.perf_counter() < deadline:
        ratios.append(_seconds(hardened, image) / _seconds(original, image))
    return median(ratios)


def _seconds(detector: Detector, image: Tensor) -> float:
    start = time.perf_counter()
    detector.detect(image)
    return time.perf_counter() - start
