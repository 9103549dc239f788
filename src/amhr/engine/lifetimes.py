"""How long each buffer of an inference lives. The layer calls are the clock: whatever lies between takes no time."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Size, Tensor
from torch.overrides import TorchFunctionMode

from amhr.detectors.detector import Detector
from amhr.engine.layers import Layer, find_layers
from amhr.engine.survey import Usage
from amhr.engine.taps import is_writable, tapping
from amhr.faults.fault import Place
from amhr.protect.channels import channel_counts


class Stay(NamedTuple):
    """So many numbers are held from the start of call `start` to the start of call `stop`."""

    numbers: int
    start: int
    stop: int


class Occupancy(NamedTuple):
    """Numbers held, averaged over an inference: in `total`, and the part of it that each place stands for."""

    total: float
    places: Mapping[Place, float]
    flops: float


@dataclass(frozen=True)
class Lifetimes:
    """One inference of an unhardened model. `calls` has each call's output and its FLOPs, in the order that they ran.

    `places` divide the buffers' time among them. A layer's output has the time of its own call, and a layer's input
    the time from the tensor's previous reader or writer to the end of this one. The last reader also takes the rest,
    as on a skip connection.
    """

    calls: Sequence[tuple[Place, int]]
    buffers: Sequence[Stay]
    places: Mapping[Place, Stay]

    def occupancy(self, layers: Mapping[str, Layer]) -> Occupancy:
        """Share the time out by FLOPs. `layers` may be hardened: replicas make a call longer and its output larger."""
        growth = {
            place: channel_counts(layers[place.layer].module)[1] / layers[place.layer].kernels
            for place, _ in self.calls
        }
        clock = np.cumsum([0, *(flops * growth[place] for place, flops in self.calls)])

        def held(stay: Stay) -> float:
            return float(stay.numbers * (clock[stay.stop] - clock[stay.start]) / clock[-1])

        places = {place: held(stay) * growth.get(place, 1) for place, stay in self.places.items()}
        replicas = sum(held(self.places[place]) * (factor - 1) for place, factor in growth.items())
        return Occupancy(sum(map(held, self.buffers)) + replicas, places, float(clock[-1]))


def mean_occupancy(inferences: Sequence[Lifetimes], layers: Mapping[str, Layer]) -> Occupancy:
    each = [inference.occupancy(layers) for inference in inferences]
    places: Counter[Place] = Counter()
    for one in each:
        places.update(one.places)
    total, flops = np.mean([(one.total, one.flops) for one in each], axis=0).tolist()
    return Occupancy(total, {place: held / len(each) for place, held in places.items()}, flops)


def watch_lifetimes(detector: Detector, image: Tensor) -> Lifetimes:
    layers = {layer.path: layer for layer in find_layers(detector.model)}
    with _Watcher(layers) as watcher, tapping(layers.values(), watcher.tap):
        detector.detect(image)
    for buffer in watcher.buffers.values():
        if buffer.reader is not None:
            watcher.places[buffer.reader] = watcher.places[buffer.reader]._replace(stop=buffer.stop)
    stays = [Stay(buffer.numbers, buffer.start, buffer.stop) for buffer in watcher.buffers.values()]
    return Lifetimes(watcher.calls, stays, watcher.places)


@dataclass
class _Buffer:
    """Its time up to `charged` belongs to a place. It keeps its `tensor`, so that no other gets the same address."""

    tensor: Tensor = field(repr=False)
    start: int
    stop: int
    charged: int
    reader: Place | None = None

    @property
    def numbers(self) -> int:
        return self.tensor.untyped_storage().nbytes() // self.tensor.element_size()


class _Watcher(TorchFunctionMode):
    """Follows memory, not tensors, so that a view or an in-place ReLU makes no second buffer."""

    def __init__(self, layers: Mapping[str, Layer]) -> None:
        super().__init__()
        self.calls: list[tuple[Place, int]] = []
        self.buffers: dict[int, _Buffer] = {}
        self.places: dict[Place, Stay] = {}
        self._layers = layers
        self._inputs: dict[str, Size] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        # Asking for a tensor's shape gives no tensor, and does not keep its numbers alive.
        if made := list(_tensors(result)):
            read = {_address(tensor) for tensor in _tensors([args, kwargs])}
            for address in read & self.buffers.keys():
                self.buffers[address].stop = max(self.buffers[address].stop, len(self.calls))
            for tensor in made:
                if tensor.is_floating_point() and _address(tensor) not in read:
                    self._buffer(tensor, len(self.calls))
        return result

    def tap(self, place: Place, value: Tensor) -> None:
        now = len(self.calls)
        if place.site == "feature":
            usage = Usage(self._layers[place.layer], [self._inputs[place.layer]], [value.shape])
            self.calls.append((place, usage.flops))
            self.places[place] = Stay(value.numel(), now, now + 1)
            buffer = self._buffer(value, now)
        else:
            self._inputs[place.layer] = value.shape
            if not (value.numel() and (is_writable(value) or _address(value) in self.buffers)):
                return
            buffer = self._buffer(value, 0)
            self.places[place] = Stay(min(value.numel(), buffer.numbers), buffer.charged, now + 1)
            buffer.reader = place
        buffer.stop = buffer.charged = now + 1

    def _buffer(self, tensor: Tensor, now: int) -> _Buffer:
        return self.buffers.setdefault(_address(tensor), _Buffer(tensor, now, now, now))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield from () if value.is_sparse else (value,)
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)
