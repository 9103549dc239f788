"""List what a detector exposes to faults."""

from collections.abc import Sequence

from torch import nn

from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.engine.exposure import Exposure
from amhr.engine.fast.engine import FastEngine
from amhr.engine.fast.export import CaptureError
from amhr.engine.survey import Usage, survey
from amhr.errors import InputError
from amhr.faults.bits import WIDTHS, Dtype, is_integer
from amhr.faults.fault import Place
from amhr.stored import Record, Versioned
from amhr.studies.bench import slow_because, unreached_weights
from amhr.studies.borrowing import borrowing


class LayerFacts(Record):
    """FLOPs and bits are for one inference, and include replicas. A tensor that several layers read counts once.

    `dense_after` names the ops without a window rule that the layer's faults can reach.
    """

    path: str
    type: str
    block: str
    kernels: int
    protected: int
    outputs: list[list[int]]
    flops: int
    weight_bits: int
    feature_bits: int
    activation_bits: int
    windowed: bool
    in_tail: bool
    dense_after: list[str]


class Inspection(Versioned):
    """`image` is the height and width that the figures are for.

    `fallback` says why the fast engine cannot run, and `unreached` which parameters weight faults never hit.
    """

    model: str
    classes: int | None
    image: list[int]
    dtype: Dtype
    layers: list[LayerFacts]
    fallback: str | None
    unreached: str | None


@borrowing
def inspect(detector: Detector | nn.Module, *, layers: Sequence[str] = (), dtype: Dtype = "float32") -> Inspection:
    """Describe the convolution and linear layers in the order that they run on a blank image."""
    if dtype not in WIDTHS:
        raise InputError(f"Invalid dtype {dtype!r}: give one of {', '.join(WIDTHS)}.")
    detector, patterns = as_detector(detector), [layers] if isinstance(layers, str) else layers
    image = detector.blank_image()
    seen = survey(detector, image)
    usages, exposure = seen.matching(patterns), Exposure(detector, seen, patterns, ["feature"])
    fallback, in_tail = None, set[str]()
    dense: dict[str, set[str]] = {}
    try:
        engine = FastEngine(exposure, 0, image)
        in_tail = engine.tail_layers
        for place, site in engine.program.capture.sites.items():
            dense[place.layer] = dense.get(place.layer, set()) | engine.program.dense_ops_after(site)
    except CaptureError as error:
        fallback = slow_because(detector, error)
    facts = [
        _facts(usage, exposure.repeats, dtype, dense.get(usage.layer.path), usage.layer.path in in_tail)
        for usage in usages
    ]
    return Inspection(
        model=detector.name,
        classes=detector.classes(),
        image=list(image.shape[1:]),
        dtype=dtype,
        layers=facts,
        fallback=fallback,
        unreached=unreached_weights(detector, seen),
    )


def _facts(usage: Usage, repeats: set[Place], dtype: Dtype, dense: set[str] | None, in_tail: bool) -> LayerFacts:
    layer, width = usage.layer, WIDTHS[dtype]
    inputs = (size for call, size in enumerate(usage.inputs) if Place("activation", layer.path, call) not in repeats)
    return LayerFacts(
        path=layer.path,
        type=type(layer.outer).__name__,
        block=usage.block,
        kernels=layer.kernels,
        protected=len(layer.tmr.protected) if layer.tmr else 0,
        outputs=[list(layer.shape(Place("feature", layer.path), size)) for size in usage.outputs],
        flops=usage.flops,
        weight_bits=width * sum(tensor.numel() for tensor in layer.weights(not is_integer(dtype)).values()),
        feature_bits=width * usage.elements,
        activation_bits=width * sum(size.numel() for size in inputs),
        windowed=dense == set(),
        in_tail=in_tail,
        dense_after=sorted(dense or ()),
    )
