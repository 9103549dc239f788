"""List what a detector exposes to faults."""

from collections.abc import Sequence

from torch import nn

from amhr.detectors.adapters import as_detector
from amhr.detectors.detector import Detector
from amhr.engine.fast.capture import CaptureError
from amhr.engine.fast.engine import FastEngine
from amhr.engine.survey import Usage, survey
from amhr.faults.bits import WIDTH
from amhr.stored import Record, Versioned


class LayerFacts(Record):
    """FLOPs and bits are for one inference, and include replicas. `dense_after` names the ops without a window rule."""

    path: str
    type: str
    kernels: int
    protected: int
    outputs: list[list[int]]
    flops: int
    weight_bits: int
    feature_bits: int
    windowed: bool
    dense_after: list[str]


class Inspection(Versioned):
    """`fast_engine_problem` says why the model needs the reference engine, if it does."""

    model: str
    classes: int | None
    layers: list[LayerFacts]
    fast_engine_problem: str | None


def inspect(detector: Detector | nn.Module, *, layers: Sequence[str] = ()) -> Inspection:
    """Describe the convolution and linear layers in the order that they run."""
    detector = as_detector(detector)
    image = detector.blank_image()
    usages = survey(detector, image, [layers] if isinstance(layers, str) else layers)
    problem = None
    dense: dict[str, set[str]] = {}
    try:
        program = FastEngine(detector, [usage.layer.path for usage in usages], floor=0).program(
            detector.prepare(image)[0]
        )
        for output, site in program.capture.sites.items():
            dense[output.layer] = dense.get(output.layer, set()) | program.dense_ops_after(site)
    except CaptureError as error:
        problem = str(error)
    facts = [_facts(usage, dense.get(usage.layer.path)) for usage in usages]
    return Inspection(model=detector.name, classes=detector.classes(), layers=facts, fast_engine_problem=problem)


def _facts(usage: Usage, dense: set[str] | None) -> LayerFacts:
    layer = usage.layer
    return LayerFacts(
        path=layer.path,
        type=type(layer.tmr or layer.module).__name__,
        kernels=layer.kernels,
        protected=len(layer.tmr.protected) if layer.tmr else 0,
        outputs=[list(layer.shape(shape)) for shape in usage.outputs],
        flops=usage.flops,
        weight_bits=WIDTH * sum(parameter.numel() for parameter in layer.module.parameters()),
        feature_bits=WIDTH * usage.elements,
        windowed=dense == set(),
        dense_after=sorted(dense or ()),
    )
