"""A detector as a study sees it: which tensors faults can hit, and the format that they are stored in."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from amhr.data.boxes import Detections
from amhr.detectors.detector import Detector, evaluating
from amhr.engine.flips import Flip, by_place, struck
from amhr.engine.layers import Layer, matches
from amhr.engine.storage import Storage
from amhr.engine.survey import Survey
from amhr.engine.taps import Tap, swapping, tapping
from amhr.faults.bits import is_integer
from amhr.faults.fault import Place, Site
from amhr.faults.sampling import Shapes


@dataclass(frozen=True, eq=False)
class Exposure:
    """Faults hit the `sites` of the layers that match `patterns`. Every layer is stored as `storage` says.

    No fault is drawn in the `spared` places. With `every_reader`, a tensor that several layers read is a place at each.
    """

    detector: Detector
    survey: Survey
    patterns: Sequence[str]
    sites: Sequence[Site]
    storage: Storage = field(default_factory=Storage)
    spared: frozenset[Place] = frozenset()
    every_reader: bool = False

    @cached_property
    def layers(self) -> dict[str, Layer]:
        """The chosen layers."""
        return {path: usage.layer for path, usage in self.survey.usages.items() if matches(path, self.patterns)}

    @cached_property
    def weights(self) -> dict[Place, Tensor]:
        """The model's own tensors that weight faults can hit."""
        layers = self.layers.values() if "weight" in self.sites else ()
        with_norm = not is_integer(self.storage.dtype)
        return {place: tensor for layer in layers for place, tensor in layer.weights(with_norm).items()}

    @cached_property
    def repeats(self) -> set[Place]:
        """The places that are a second name for a tensor, which sampling must not count twice."""
        buffers: dict[Place, object] = {place: id(tensor) for place, tensor in self.weights.items()}
        for path in () if self.every_reader else self.layers:
            buffers |= {Place("activation", path, n): each for n, each in enumerate(self.survey.usages[path].buffers)}
        first: dict[object, Place] = {}
        return {place for place, buffer in buffers.items() if first.setdefault(buffer, place) != place}

    @cached_property
    def undrawn(self) -> set[Place]:
        return self.repeats | self.spared

    @cached_property
    def weight_shapes(self) -> Shapes:
        """Where weight faults can land whatever the image."""
        return {
            place: self.layers[place.layer].shape(place, tensor.shape)
            for place, tensor in self.weights.items()
            if self.survey.usages[place.layer].outputs and place not in self.undrawn
        }

    def detect(self, image: Tensor) -> Detections:
        """Run the model in its format, without faults."""
        with self.holding(), self.inference():
            return self.detector.detect(image)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Put the model in evaluation mode, with its weights as they are stored."""
        with evaluating(self.detector.model), swapping(self.storage.weights):
            yield

    @contextmanager
    def inference(
        self, flips: Sequence[Flip] = (), watch: Tap | None = None, paths: Iterable[str] | None = None
    ) -> Iterator[None]:
        """While `holding`, make one inference store its tensors in the format, and suffer these flips.

        `watch` taps the chosen layers' stored tensors before any flip. `paths` may name the only layers that will run.
        """
        places = by_place(flips)

        def tap(place: Place, value: Tensor) -> Tensor:
            value = self.storage.store(place, value)
            # Outputs are always watched, since they tell whether a layer's weights were used.
            if watch and place.layer in self.layers and place.site in ("feature", *self.sites):
                value = value if (new := watch(place, value)) is None else new
            return struck(value, places[place]) if place in places else value

        needed = {place.layer for place in places} | (self.layers.keys() if watch else set())
        usages = self.survey.usages
        tapped = [
            usages[path].layer for path in (usages if paths is None else paths) if self.storage.rounds or path in needed
        ]
        # Lazily, so that flips in two names of one tensor add up.
        faulty = ((self.weights[at], struck(self.weights[at], places[at])) for at in places if at.site == "weight")
        with swapping(faulty), tapping(tapped, tap):
            yield
