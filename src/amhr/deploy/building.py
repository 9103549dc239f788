"""From a detector to the bytes of an audited ONNX file."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version

import torch
from onnx import ValueInfoProto
from torch import Tensor, nn
from torch.nn.functional import interpolate

from amhr.data.scenes import scene
from amhr.deploy.audit import Subject, audit
from amhr.deploy.networks import Network, WholeNetwork, why_not_whole
from amhr.deploy.parts import layer_weights
from amhr.deploy.runtimes import open_runtimes
from amhr.deploy.summary import Facts
from amhr.deploy.tracing import Traced, trace
from amhr.detectors.detector import SplitDetector, evaluating
from amhr.engine.layers import find_layers
from amhr.engine.storage import saturated
from amhr.engine.taps import tapping
from amhr.errors import InputError, first_line
from amhr.faults.fault import Place
from amhr.progress import Progress
from amhr.protect.copying import copy_model
from amhr.protect.guard import find_guards

MAX_BYTES = 2_000_000_000
"""An ONNX file is one protobuf message, which holds less than 2 GiB."""


def build_and_audit(
    detector: SplitDetector,
    dtype: str,
    size: tuple[int, int] | None,
    trunk: bool,
    runtime: Sequence[str],
    progress: Progress,
) -> tuple[bytes, Facts]:
    model, precision, runtimes = detector.model, getattr(torch, dtype), open_runtimes(runtime)
    if (stored := precision.itemsize * sum(each.numel() for each in model.parameters())) > MAX_BYTES:
        raise InputError(f"The weights take {stored:,} bytes, and an export holds at most {MAX_BYTES:,}.")
    trunk_only = "--trunk asks for that" if trunk else why_not_whole(model)
    image, layers, used = _probe(detector, size), find_layers(model), set[str]()

    def note(place: Place, value: Tensor) -> None:
        used.add(place.layer)
        _require_fit(value, precision, str(place))

    progress("Tracing", 0, 1)
    with evaluating(model):
        with tapping(layers, note):
            found = detector.detect(image)
        batch = detector.prepare(image)[0]
        raw = {at: each.numpy() for at, each in enumerate(detector.trunk()(batch.clone())) if each.numel()}
        twin = _narrowed(detector, precision)
        if trunk_only:
            network, example = Network(twin, precision, list(raw)), batch
        else:
            network, example = WholeNetwork(twin, precision, list(raw), _resized(model, image, size)), image[None]
        traced = _trace(detector, network, example, any_size=not (trunk_only or size))
    progress("Tracing", 1, 1)
    traced.model.producer_name, traced.model.producer_version = "amhr", version("amhr")

    # Rounding to float16 can change which of two close candidates is kept, so there only the trunk is compared.
    compared = found if dtype == "float32" and not trunk_only else None
    subject, graph = (
        Subject(traced, twin.model, dtype, example.numpy(), list(raw.values()), compared),
        traced.model.graph,
    )
    exported = layer_weights(graph, twin.model)
    facts = Facts(
        dtype=dtype,
        input=_shape(graph.input[0]),
        outputs={each.name: _shape(each) for each in graph.output},
        trunk_only=trunk_only,
        left_out=[layer.path for layer in layers if layer.path in used and layer.path not in exported],
        audits=[audit(subject, each, progress) for each in runtimes],
    )
    return traced.model.SerializeToString(), facts


def _narrowed(detector: SplitDetector, precision: torch.dtype) -> SplitDetector:
    """Return a copy with the weights that the file will hold. Tracing may leave its marks on that."""
    model = copy_model(detector.model, {})
    for guard in find_guards(model).values():
        for bounds in guard.buffers():
            bounds.copy_(saturated(bounds, precision))
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        _require_fit(tensor, precision, name)
    return replace(detector, model=model.to(precision))


def _require_fit(values: Tensor, precision: torch.dtype, name: str) -> None:
    """A CPU runtime computes float16 layers in float32, so the audit would not see an accelerator overflow."""
    is_narrowed = values.is_floating_point() and precision != torch.float32
    if is_narrowed and (over := values.isfinite() & values.to(precision).isinf()).any():
        raise InputError(
            f"In float16, {name} would overflow: it reaches {float(values[over].abs().max()):.3g}. "
            "Export this model in float32."
        )


def _probe(detector: SplitDetector, size: tuple[int, int] | None) -> Tensor:
    """Noise would set off guards all over, and a blank image would leave most values at zero."""
    channels, *usual = detector.blank_image().shape
    image = scene(0).image()[torch.arange(channels) % 3]
    return interpolate(image[None], size or usual, mode="bilinear")[0]


def _resized(model: nn.Module, image: Tensor, size: tuple[int, int] | None) -> Sequence[int] | None:
    transform = model.get_submodule("transform")
    return transform([image])[0].image_sizes[0] if size or transform.fixed_size else None


def _trace(detector: SplitDetector, network: Network, example: Tensor, any_size: bool) -> Traced:
    try:
        return trace(network, example, any_size)
    except Exception as error:  # tracing runs the user's code, which can fail in any way
        cause = error.__cause__ or error
        advice = "Try a fixed --size, or --trunk." if any_size else "Its trunk must trace to ops that ONNX has."
        raise InputError(f"{detector.name} cannot be exported: {first_line(cause):.300}. {advice}") from error


def _shape(value: ValueInfoProto) -> list[int | str]:
    return [each.dim_param or each.dim_value for each in value.type.tensor_type.shape.dim]
